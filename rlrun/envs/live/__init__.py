"""Live games: programs in any language that answer over pipes or a socket."""
