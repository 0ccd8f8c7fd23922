"""Adapters turn each library's calls into batches for the recorder. Only they patch objects or use private parts."""
