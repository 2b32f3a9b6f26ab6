"""Files, spectra and mixing. A waveform is a one-dimensional float array with full scale at 1."""
