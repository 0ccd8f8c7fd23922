"""The folder that `obench exec` puts first on `PYTHONPATH`. A trainer can import all that is here, so add nothing."""
