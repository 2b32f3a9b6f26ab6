"""The two papers, as one kind of system: NMF dictionaries, the noise pool and its controls, and the ensemble.

The pipeline imports only `extension.py`, and only for an experiment that can use these systems.
"""
