"""The stages that add to a trial's scene only those dictionaries that its system's config lists."""

from dataclasses import replace

from conebench.audio.files import resample_audio
from conebench.dictionaries.learning import adapt_ensemble
from conebench.dictionaries.selection import join_dictionaries
from conebench.dictionary import Analysis
from conebench.engine.steps import map_over_batch
from conebench.interfaces import Array, Scene
from conebench.plugin import Plugin


@map_over_batch
def add_dictionaries(scene: Scene, analysis: Analysis, speech: Array | None, *noises: Array) -> Scene:
    return replace(
        scene, speech=join_dictionaries(analysis, speech), noise=join_dictionaries(analysis, *noises)
    )


@map_over_batch
def adapt_to_mixture(
    mapping: Plugin, noisy: Array, rate: int, analysis: Analysis, ensemble: Array, *noises: Array
) -> Array:
    """The atoms of `ensemble`, adapted on the frames of the noisy signal."""
    frames = analysis.features(resample_audio(noisy, rate, analysis.stft.rate))
    noise = join_dictionaries(analysis, *noises)
    return adapt_ensemble(mapping.get_instance(), ensemble, analysis, frames=frames, noisy=True, noise=noise)
