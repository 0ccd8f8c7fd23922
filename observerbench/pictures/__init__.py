"""Episodes as videos, single pictures and a page to step through."""
