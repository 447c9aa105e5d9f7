"""How TensorFlow runs: compiled steps, acting in NumPy, devices, seeds and variables."""
