"""Predicting the effects of actions: the contract, its task, baselines and scores."""
