"""From a name or a function to environments that are ready for an agent."""
