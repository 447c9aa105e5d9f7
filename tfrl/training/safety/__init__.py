"""Learning beside a controller, or under a cost limit: measuring, reining in and judging."""
