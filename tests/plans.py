"""The audio and the fits that a plan gives to one trial."""

from conebench.engine.steps import Step
from conebench.experiment.fitting import TrainingData
from conebench.experiment.stages import hash_trial_audio
from conebench.experiment.trial_steps import TrialSteps
from tests.runs import load_signal


def compute_audio_digest(trial):
    """The record's `digest` of a mixed trial. `trial.digest` does not cover a mixture's samples."""
    (digest,) = hash_trial_audio(None, [(load_signal(trial.clean), load_signal(trial.noisy), trial.rate)])
    return digest


def list_leaf_inputs(value):
    """The inputs of a step and of its dependencies, with tuples flattened."""
    if isinstance(value, Step):
        return list_leaf_inputs(value.inputs)
    if type(value) is tuple:
        return [leaf for item in value for leaf in list_leaf_inputs(item)]
    return [value]


class FitReference:
    """Replaces the value of the fit `digest` among a step's inputs."""

    def __init__(self, group):
        self.digest = group


def build_fit_references(plan):
    return {group: FitReference(group) for fits in plan.fits.values() for group in fits}


def list_fit_groups(step):
    return [leaf.digest for leaf in list_leaf_inputs(step) if isinstance(leaf, FitReference)]


def list_trial_fit_groups(plan, system, trial):
    """The groups of the fits whose values reach the output of `system` in `trial`."""
    steps = TrialSteps(plan.test_set, trial, None, build_fit_references(plan))
    (output,) = system.build_outputs(steps, {}).values()
    return list_fit_groups(output)


def get_training_data(plan, trial):
    """The input of the fit that the plan's first system uses in `trial`."""
    (group,) = list_trial_fit_groups(plan, plan.systems[0], trial)
    data = plan.fits["fits"][group].build_step({}).inputs[0]
    assert isinstance(data, TrainingData)
    return data
