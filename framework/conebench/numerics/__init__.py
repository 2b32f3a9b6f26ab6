"""NMF, NNLS and cones. Dictionaries are bins x atoms, and spectrograms bins x frames."""
