"""The loops that train agents, and the driver that logs, evaluates and saves around them."""
