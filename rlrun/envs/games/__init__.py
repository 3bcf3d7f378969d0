"""Turn-based games. A step is one move, by whichever player has the turn."""
