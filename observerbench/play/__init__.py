"""`obench play`: a person at the keyboard, as the policy of an ordinary run."""
