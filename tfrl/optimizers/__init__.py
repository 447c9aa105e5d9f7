"""Optimisers: tfrl's own, and users' Keras optimisers in their place."""
