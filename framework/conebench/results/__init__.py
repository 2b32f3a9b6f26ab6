"""A run's record: writing it, loading it in any format, and the statistics of its scores."""
