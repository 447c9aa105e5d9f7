"""The steps from the cells of a log to numeric rows in time order, and then to transitions."""
