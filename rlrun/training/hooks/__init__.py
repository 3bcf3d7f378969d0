"""Everything that happens between cycles of the loop: evaluation, logging, checkpoints and progress."""
