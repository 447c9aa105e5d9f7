"""The declarations of training's settings. None imports TensorFlow, so --help need not wait."""
