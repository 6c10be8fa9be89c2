"""Puts a finished policy to use: on a file of states, or as an ONNX model."""
