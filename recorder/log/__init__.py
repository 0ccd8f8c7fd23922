"""The store on disk: journals, sealed segments, and reading, writing and compacting them."""
