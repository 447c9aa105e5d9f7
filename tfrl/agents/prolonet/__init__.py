"""ProLoNets: the agent, its soft decision trees, and those trees as text and as a picture."""
