"""Comparers, which hold what a simulator returns against what was recorded."""
