"""Environments: making them into one batch, stepping that, and resuming inside its episodes."""
