"""For a run with gaps: the affinity of each held-out noise to the most similar training noise of its fit."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from conebench.config.schema import Config
from conebench.data.mixed import MixedSet
from conebench.data.noises import NoiseAudio
from conebench.dictionaries.config import parse_dictionary_config
from conebench.dictionaries.learning import DICTIONARY_STAGE, DictionaryPlanner
from conebench.dictionaries.selection import NoiseSelection
from conebench.dictionary import Analysis
from conebench.engine.steps import Failure, Step, Values, map_over_batch
from conebench.experiment.plan import Plan, merge_fits
from conebench.experiment.systems import PlannedFit
from conebench.fingerprint import compute_digest, derive_seed
from conebench.numerics.arrays import Array
from conebench.plugin import Plugin
from conebench.provenance import AffinityMetadata, NearestNoiseMetadata

AFFINITY_STAGE = "affinities"
EXCERPT_SECONDS = 30
"""The length of the excerpt of a held-out noise that a measure receives as the mixture."""


class _AffinityFit(NamedTuple):
    measure: Plugin
    held_out_noise: str
    training_noises: list[str]
    group: str
    """The fit whose value lists the affinity of each of `training_noises`."""


@dataclass(frozen=True, kw_only=True, eq=False)
class AffinityPlan(Plan):
    affinity_fits: tuple[_AffinityFit, ...]


def add_affinities(plan: Plan, config: Config, measures: Sequence[Plugin]) -> AffinityPlan:
    """Return `plan` with a fit for each test noise and each of the `measures`."""
    test_set = plan.test_set
    assert isinstance(test_set, MixedSet)
    assert test_set.folds is not None
    folds = test_set.folds
    analysis = Analysis(config.stft, parse_dictionary_config(config).nmf)
    planner = DictionaryPlanner(analysis, test_set.rate, config.seed)
    fits, affinity_fits = {}, []
    for noise in test_set.splits.test_noises:
        training_noises = folds.list_training_noises(folds.noise_folds[noise.name])
        member_groups = {member.name: planner.add_noise(member) for member in training_noises}
        seed = derive_seed(config.seed, noise.name)
        excerpt = Step("excerpt", load_excerpt, (noise.audio, EXCERPT_SECONDS * test_set.rate))
        for measure in measures:
            group = compute_digest(planner.settings_key, noise.digest, seed, member_groups, str(measure))
            selection = NoiseSelection((measure,), analysis)
            build_step = partial(
                _build_affinity_step, selection, excerpt, test_set.rate, seed, list(member_groups.values())
            )
            fits[group] = PlannedFit(seed, build_step)
            affinity_fits.append(_AffinityFit(measure, noise.name, list(member_groups), group))
    extended_plan = replace(
        plan,
        fits=merge_fits(plan.fits, {DICTIONARY_STAGE: planner.fits, AFFINITY_STAGE: fits}),
        plugins=tuple(dict.fromkeys([*plan.plugins, *measures])),
    )
    plan_fields = {field.name: getattr(extended_plan, field.name) for field in fields(Plan)}
    return AffinityPlan(**plan_fields, affinity_fits=tuple(affinity_fits))


def describe_affinities(plan: Plan, fit_values: Values) -> tuple[dict[str, AffinityMetadata], list[str]]:
    """For a plan from `add_affinities`: the record's `affinities`, and a note for each failed fit."""
    assert isinstance(plan, AffinityPlan)
    metadata: dict[str, AffinityMetadata] = {}
    notes = []
    for measure, held_out_noise, training_noises, group in plan.affinity_fits:
        higher_is_alike = bool(measure.driver_instance.higher_is_alike)
        metadata.setdefault(str(measure), AffinityMetadata(higher_is_alike=higher_is_alike, noises={}))
        affinities = fit_values[group]
        if isinstance(affinities, Failure):
            notes.append(f"The noise {held_out_noise} has no affinity: {affinities}")
            continue
        nearest_index = int(np.argmax(affinities) if higher_is_alike else np.argmin(affinities))
        metadata[str(measure)].noises[held_out_noise] = NearestNoiseMetadata(
            nearest=training_noises[nearest_index], value=affinities[nearest_index]
        )
    return metadata, notes


@map_over_batch
def load_excerpt(noise: NoiseAudio, length: int) -> Array:
    return noise.load_train_segment()[:length]


def _build_affinity_step(
    selection: NoiseSelection,
    excerpt: Step,
    rate: int,
    seed: int,
    member_groups: list[str],
    fit_values: Values,
) -> Step:
    pool = {group: fit_values[group] for group in member_groups}
    (step,) = selection.build_affinity_steps(excerpt, rate, seed, None, pool)
    return step
