"""Trains the model that ships with `adaptive_nmf`. Inference does not import this package."""
