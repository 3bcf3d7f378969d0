"""The run folder: checkpoints, weights and logs."""
