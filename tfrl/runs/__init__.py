"""A run's folder: its settings, metrics, checkpoints and policies."""
