"""The stages between an environment's own spaces and an agent. `pipeline.py` lists them."""
