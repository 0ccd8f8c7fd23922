"""`obench browse`: a local server with a whole store's runs, curves and episodes."""
