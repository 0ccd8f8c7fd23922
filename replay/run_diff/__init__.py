"""Where two runs part. `search.py` finds the step, and `causes.py` lists what else differs between them."""
