"""The two kinds of observation that every environment has."""

AGENT = "agent"
"""Just what the agent got."""

ENV = "env"
"""The unwrapped environment's own steps, also those that wrappers took."""

VIEWS = (AGENT, ENV)

TAKERS = {AGENT: "agent", ENV: "environment"}
"""Who takes the steps of each view, as a message names them."""
