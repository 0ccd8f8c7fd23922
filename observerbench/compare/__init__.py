"""Runs side by side: means, bootstrap intervals, differences paired by seed, and a page of them."""
