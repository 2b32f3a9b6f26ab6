"""Runs with given gains, written by `write_run` without running an experiment."""

import numpy as np
import pandas as pd
import yaml

from conebench.provenance import serialize_metadata
from conebench.report.examples import select_examples
from conebench.report.run import load_run
from conebench.results.migration import parse_metadata
from conebench.results.run import Record
from conebench.results.writer import ExampleAudio, write_run

LABELS = ["speaker", "utterance", "noise", "snr_db"]
HOSTILE_NAMES = ["<script>alert(1)</script>", "=1+1", "a(1)$^$_%&\\x", "[/bold]\x1b[31m", "../é 語"]
UNBOUNDED_METRIC = {"unit": "", "bounds": [None, None], "higher_is_better": True, "failure_score": None}
UNBOUNDED_METRIC |= {"category": "intrusive", "phase_sensitive": False, "level_sensitive": True}
METRICS = {
    "segsnr": UNBOUNDED_METRIC | {"unit": "dB", "bounds": [-10.0, 35.0], "failure_score": -10.0},
    "stoi": UNBOUNDED_METRIC | {"bounds": [0.0, 1.0], "failure_score": 0.0},
    "llr": UNBOUNDED_METRIC | {"bounds": [0.0, 2.0], "higher_is_better": False, "failure_score": 2.0},
}


def declare_system(gain, **fields):
    """A system's metadata, and its `gain`: a mean, or one for each trial with NaN for a failure."""
    defaults = {"role": "fixed", "knows": [], "enhancer": "model", "outputs": None, "trained_on": None}
    return defaults | fields | {"gain": gain}


def build_nmf_system(gain, **fields):
    defaults = {"knows": ["speaker"], "speech": "own", "noise": "none", "mapping": None, "frames": None}
    return declare_system(
        gain, **defaults | {"selector": None, "measures": [], "enhancer": "nmf", "base": "own"} | fields
    )


def build_selector_system(gain, measure):
    return build_nmf_system(gain, role="selector", noise="pool", selector="best", measures=[measure])


MODELS = {"large": declare_system(0.6, enhancer=None, outputs="outputs/large"), "small": declare_system(0.3)}
UNSEEN_NOISE = {
    "distance": build_selector_system(0.3, "distance"),
    "cosine": build_selector_system(0.299, "cosine"),
    "volume": build_selector_system(0.15, "volume"),
    "oracle": build_nmf_system(0.5, noise="known", knows=["speaker", "noise"]),
    "best_in_pool": build_nmf_system(0.4, role="best_in_pool", noise="pool", knows=["speaker", "clean"]),
    "random_pick": build_nmf_system(0.1, role="random_pick", noise="pool"),
}
_KNOWN = {"noise": "known", "knows": ["speaker", "noise"]}
UNSEEN_SPEAKER = {
    "speaker_independent": build_nmf_system(0.1, speech="independent", noise="known", knows=["noise"]),
    **{
        f"esm_lcb_{frames}": build_nmf_system(
            0.2 + frames / 500, speech="adapted", mapping="lcb", frames=frames, **_KNOWN
        )
        for frames in (10, 30, 50)
    },
    "speaker_dependent": build_nmf_system(0.4, **_KNOWN),
}


def build_mixed_trials(speakers=6, noises=5, utterances=1, snrs=(0, 5)):
    """A mixed set's trials. `speakers` and `noises` are counts or names."""
    speakers = [f"s{k:02}" for k in range(speakers)] if isinstance(speakers, int) else speakers
    noises = [f"noise{k}" for k in range(noises)] if isinstance(noises, int) else noises
    levels = [speakers, [f"u{k}" for k in range(utterances)], noises, [float(snr) for snr in snrs]]
    trials = pd.MultiIndex.from_product(levels, names=LABELS).to_frame(index=False)
    return trials.assign(reference=trials.speaker + "/" + trials.utterance)


def build_paired_trials(count=40, **labels):
    """A paired set's trials. Each label cycles through its levels."""
    columns = {name: [levels[k % len(levels)] for k in range(count)] for name, levels in labels.items()}
    trials = pd.DataFrame({"utterance": [f"file{k:03}" for k in range(count)], **columns})
    return trials.assign(reference=trials.utterance)


def generate_run_data(
    systems=UNSEEN_NOISE,
    trials=None,
    *,
    metrics=("pesq_raw", "segsnr"),
    lose=None,
    unfit=None,
    level=1.5,
    seed=0,
    config=None,
    seconds=0.5,
    **provenance_overrides,
):
    """The arguments of `write_run`. `lose` and `unfit` are queries for system faults and trial faults."""
    random, trials = np.random.default_rng(seed), build_mixed_trials() if trials is None else trials
    labels = [name for name in trials if name not in ("digest", "reference")]
    if "digest" not in trials:
        trials = trials.assign(digest=pd.util.hash_pandas_object(trials, index=False).astype(str))
    trials = trials.assign(
        **{name: np.nan if name == "snr_db" else None for name in LABELS if name not in labels}
    )
    provenance = {
        "identity": f"{seed:032x}",
        "experiment": "fabricated",
        "synthetic": False,
        "rate": 16000,
        "command": ["conebench", "run"],
        "sweep": None,
        "labels": labels,
        "test_set": "paired" if trials.utterance.is_unique and len(trials) > 1 else "mixed",
        "noisy": True,
        "factors": {name: {} for name in ("speaker", "noise", "room") if name in labels},
        "baseline": None,
        "notes": [],
        "unmatched": [],
        "alignments": {},
        "noisy_alignment": None,
        "plugins": [
            {"kind": "enhancer", "name": "model", "package": "conebench", "version": "0.2.0"}
            | {
                "options": {"sparsity": 0},
                "code": "ab" * 16,
                "summary": "",
                "fingerprint": None,
                "models": {},
            }
        ],
        "data": {name: {"root": name, "fingerprint": "cd" * 16} for name in ("clean", "speech", "noise")},
        "metrics": metrics
        if isinstance(metrics, dict)
        else {k: METRICS.get(k, UNBOUNDED_METRIC) for k in metrics},
        "systems": {
            name: {k: v for k, v in fields.items() if k != "gain"} for name, fields in systems.items()
        },
    } | provenance_overrides
    metadata = parse_metadata(provenance)
    (speaker, _), (noise, noises) = pd.factorize(trials.speaker), pd.factorize(trials.noise)
    shared_effects = (
        random.normal(0, 0.03, speaker.max() + 2)[speaker] + random.normal(0, 0.05, len(noises) + 1)[noise]
    )

    scores, pool = [], []
    for metric, metric_metadata in metadata.metrics.items():
        scale, sign = 10 if metric == "segsnr" else 1, 1 if metric_metadata.higher_is_better else -1
        noisy = level + trials.snr_db.fillna(0) / 20
        for name, fields in systems.items():
            gain = fields["gain"]
            if np.isscalar(gain):
                gain = scale * (gain + shared_effects + random.normal(0, 0.02, len(trials)))
            choice = None
            if fields["role"] == "selector":
                choice = noises[(noise + 1 + len(name) % max(1, len(noises) - 1)) % len(noises)]
            columns = {"noisy": noisy, "enhanced": noisy + sign * np.array(gain), "gain": gain}
            scores.append(trials.assign(system=name, metric=metric, **columns, choice=choice))
        for member in noises if "random_pick" in systems else []:
            gain = scale * (0.1 + shared_effects + random.normal(0, 0.17, len(trials)))
            rows = trials.drop(columns=["digest", "reference"]).assign(
                base="own", member=member, kind="metric", name=metric
            )
            pool.append(rows.assign(value=noisy + gain, gain=gain, error=None)[trials.noise != member])
    scores = pd.concat(scores, ignore_index=True).assign(notes=None, error=None, fault=None)
    scores["delay"] = pd.Series(pd.NA, scores.index, "Int64")
    is_failed = scores.enhanced.isna() | (scores.eval(lose) if lose else False)
    scores.loc[is_failed, ["enhanced", "gain", "error", "fault"]] = (
        np.nan,
        np.nan,
        "<b>ValueError</b>",
        "system",
    )
    if unfit:
        scores.loc[scores.eval(unfit), ["noisy", "gain", "error", "fault"]] = (
            np.nan,
            np.nan,
            "silent",
            "trial",
        )
    roles = ["clean", "enhanced"]
    if metadata.noisy:
        roles.append("noisy")
    else:
        scores[["noisy", "gain"]] = np.nan
    signals = {role: random.normal(0, 1, int(16000 * seconds)) for role in roles}
    systems_with_output = [
        name for name, fields in systems.items() if fields["role"] in ("fixed", "selector")
    ]
    return {
        "scores": scores,
        "pool": pd.concat(pool, ignore_index=True) if pool else pd.DataFrame(),
        "config": yaml.safe_dump({"seed": 0} | (config or {})),
        "metadata": metadata,
        "examples": [
            ExampleAudio(
                example,
                signals,
                16000,
                {name: signals["enhanced"] for name in systems_with_output if name != example.system},
            )
            for example in select_examples(scores, metadata)
        ],
    }


def build_record(*args, **options):
    """The run of `generate_run_data`, in memory."""
    run_data = generate_run_data(*args, **options)
    return Record(None, run_data["scores"], run_data["pool"], {}, serialize_metadata(run_data["metadata"]))


def write_fake_run(directory, *args, **options):
    write_run(directory, **generate_run_data(*args, **options))
    return load_run(directory)


def write_hostile_run(directory, **options):
    systems = {name: build_selector_system(0.3, name) for name in HOSTILE_NAMES} | {
        "random_pick": UNSEEN_NOISE["random_pick"]
    }
    trials = build_mixed_trials(HOSTILE_NAMES, HOSTILE_NAMES).assign(
        **{HOSTILE_NAMES[4]: (HOSTILE_NAMES * 10)}
    )
    names = {"metrics": HOSTILE_NAMES[:3], "experiment": HOSTILE_NAMES[0], "notes": HOSTILE_NAMES}
    return write_fake_run(
        directory, systems, trials, config={name: name for name in HOSTILE_NAMES}, **names, **options
    )


def build_fold_trials(speakers=(8, 8, 8), noises=(5, 5, 5), **options):
    """A generalisation run's rows, from the sizes of its speaker folds and of its noise folds."""
    trials = build_mixed_trials(sum(speakers), sum(noises), **options)
    rows = trials.assign(digest=trials.index.astype(str)).merge(
        pd.DataFrame({"fold": range(1, len(noises) + 1)}), how="cross"
    )
    for factor, sizes in (("speaker", speakers), ("noise", noises)):
        fold = np.repeat(range(1, len(sizes) + 1), sizes)[pd.factorize(rows[factor])[0]]
        rows[f"{factor}_seen"] = fold != rows.fold
    return rows


def build_trainable_system(gain, **fields):
    return declare_system(gain, **{"speech": "independent", "noise": "pool", "fits": 3} | fields)


def write_gaps_run(directory, rows, gain, *, others=None, affinities=None, **options):
    """`net` has the given `gain` in each row, and `mmse` has the same gain in every fold."""
    constant_gain = np.random.default_rng(1).normal(0.2, 0.1, len(rows))[rows.digest.astype(int)]
    systems = {
        "net": build_trainable_system(np.asarray(gain, float)),
        "mmse": declare_system(constant_gain),
    } | (others or {})
    return write_fake_run(directory, systems, rows, gaps=True, affinities=affinities or {}, **options)
