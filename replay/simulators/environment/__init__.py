"""Episodes of any other environment, played in a fresh copy of it."""
