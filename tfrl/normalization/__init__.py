"""Running statistics, and the normalisers of observations and rewards."""
