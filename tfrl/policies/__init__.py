"""The one type of policy, live or loaded, and how it is saved."""
