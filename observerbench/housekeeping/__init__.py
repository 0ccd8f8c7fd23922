"""Labelling, removing, compacting and syncing the runs of a store."""
