"""Episodes as streams and arrays of observations and outcomes."""
