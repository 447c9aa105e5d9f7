"""What stands between an environment's own spaces and an agent."""
