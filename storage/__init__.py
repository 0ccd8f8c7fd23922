"""Keeping events: journals, sealed segments, locks and compaction. It knows tables, and nothing of what they record."""
