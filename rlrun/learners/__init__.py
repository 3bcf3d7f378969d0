"""Turn batches into new weights."""
