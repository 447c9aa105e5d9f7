"""Off-policy evaluation: estimating a policy's return from a log."""
