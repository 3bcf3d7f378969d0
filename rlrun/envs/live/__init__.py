"""Live games: programs in any language that answer over stdin and stdout."""
