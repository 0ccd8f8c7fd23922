"""Writing and reading Minari datasets, a few frames at a time."""
