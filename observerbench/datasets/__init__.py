"""Episodes as datasets: archives, flat Parquet and Minari, out and in."""
