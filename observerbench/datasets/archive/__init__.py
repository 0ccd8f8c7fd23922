"""The archive: a selection's events in a few Parquet files, with a manifest and a card."""
