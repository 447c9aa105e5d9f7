"""The tasks that come with tfrl."""
