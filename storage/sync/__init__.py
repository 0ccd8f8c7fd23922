"""Copying a store to a bucket that other machines write to as well, with no lock."""
