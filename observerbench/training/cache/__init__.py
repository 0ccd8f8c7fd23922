"""The cache behind `TransitionDataset`: episodes as columns in files that are mapped into memory."""
