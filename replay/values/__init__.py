"""Episodes that store their values, played again: one copy at a time, or a vector environment as a whole."""
