"""Composing a config with Hydra, and its schema."""
