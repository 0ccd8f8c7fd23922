"""Predicting the effects of actions: the contract, its Pong task, baselines and scores."""
