"""The hosted Jev model as a Pong actor: what it is asked, how, and which answers are accepted."""
