"""Episodes as arrays and shuffled batches, for training."""
