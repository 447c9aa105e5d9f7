"""Settings: how they are declared, and the sections that a run has."""
