"""The ESM paper's offline stage, under the import path that `docs/methods.md` gives."""

from conebench.dictionaries.ensemble import EnsembleSettings, adaptation_frames, learn_ensemble

__all__ = ["EnsembleSettings", "adaptation_frames", "learn_ensemble"]
