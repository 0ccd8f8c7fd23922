"""Flat Parquet: one file with a row for each transition, for tools that know nothing of this project."""
