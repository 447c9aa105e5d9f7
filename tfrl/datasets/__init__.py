"""Logged experience: from a name, a file or arrays to checked transitions."""
