"""Running jobs here, on a process pool, or on a cluster."""
