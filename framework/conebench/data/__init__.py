"""Test sets: corpora, splits, mixing, and pairing files."""
