"""The papers' supervised NMF enhancer (conic paper, equations 1 and 2; ESM paper, 3 and 4)."""

from dataclasses import dataclass

import numpy as np

from conebench.audio.stft import unstack_context
from conebench.interfaces import Array, Scene
from conebench.numerics.nmf import solve_activations


@dataclass(frozen=True)
class SupervisedNmf:
    """Fit V ~ [W_speech W_noise] H, and return W_speech H_speech with the noisy phase.

    It uses the settings of the dictionaries' analysis, which come from the config's `stft` and `nmf`.
    """

    needs = ("speech", "noise")

    def __call__(self, scene: Scene) -> Array:
        assert scene.speech is not None
        assert scene.noise is not None
        analysis = scene.speech.analysis
        nmf, speech_atom_count = analysis.nmf, scene.speech.atoms.shape[1]
        spectrum = analysis.stft.forward(scene.noisy)
        magnitudes = np.abs(spectrum)
        atoms = np.hstack([scene.speech.atoms, scene.noise.atoms])
        h = solve_activations(analysis.stack(magnitudes), atoms, nmf, sparse_atoms=speech_atom_count)
        h_speech, h_noise = h[:speech_atom_count], h[speech_atom_count:]
        speech = unstack_context(scene.speech.atoms @ h_speech, nmf.context, nmf.context_step)
        if nmf.mask == "wiener":
            noise = unstack_context(scene.noise.atoms @ h_noise, nmf.context, nmf.context_step)
            speech, magnitudes = speech**2, speech**2 + noise**2
        mask = np.divide(speech, magnitudes, out=np.zeros_like(speech), where=magnitudes > 1e-30)
        return analysis.stft.inverse(spectrum * mask, len(scene.noisy))
