"""Training in a plant's own loop: its side of `ask` and `tell`, and the learner's thread."""
