"""SQL over the log: the views, and writing out results."""
