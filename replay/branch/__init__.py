"""Counterfactual branches: what each action would have led to."""
