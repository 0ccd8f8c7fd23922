"""Proving by re-execution that a recording is exact."""
