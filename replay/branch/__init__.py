"""Counterfactual branches of Pong: what each action would have led to."""
