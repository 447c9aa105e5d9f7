"""Policies in forms that run without tfrl: SavedModel, TFLite and ONNX."""
