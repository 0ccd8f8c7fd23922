"""Reading a store, checking it and keeping it tidy."""
