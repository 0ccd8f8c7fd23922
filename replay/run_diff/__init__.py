"""Where two runs part. `search.py` finds the step, and `scalars.py` and `settings.py` what else differs."""
