"""Runs jobs on workers, through the cache. It handles steps and keys, and knows nothing of audio."""
