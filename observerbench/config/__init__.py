"""Settings from files as people save them, from flags and from Python, through one check."""
