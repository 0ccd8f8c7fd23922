"""Simulators, which can be reset and stepped. They know nothing of logs."""
