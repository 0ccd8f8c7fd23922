"""Reading a store, and checking its episodes."""
