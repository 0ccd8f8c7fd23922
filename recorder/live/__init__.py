"""A run that users' own loops are writing, from any number of environments, threads and processes."""
