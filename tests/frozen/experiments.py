"""Four small experiments on generated audio, whose scores must not change unless CACHE_VERSION does.

To freeze them again, raise CACHE_VERSION and run `python -m tests.frozen.experiments`.
"""

import json
import re
import tempfile
from pathlib import Path

import conebench
from tests.runs import write_plugin_file

SCORES_FILE = Path(__file__).with_name("scores.json")
PLUGINS = """
    class Wiener:
        def fit(self, training, folder):
            pairs = [pair for pair, _ in zip(training.mixtures(1), range(20))]
            noisy, clean = (np.abs(np.fft.rfft(np.reshape(part, (-1, 64)))) ** 2 for part in zip(*pairs))
            np.save(folder / "gains.npy", clean.mean(axis=0) / noisy.mean(axis=0))

        def load(self, folder):
            response = np.fft.fftshift(np.fft.irfft(np.load(folder / "gains.npy")))
            return lambda scene: np.convolve(scene.noisy, response)[32 : 32 + len(scene.noisy)]

    @dataclass
    class Smooth:
        batch_size: int = 1

        def __call__(self, scene):
            return np.convolve(scene.noisy, [0.25, 0.5, 0.25], "same")

        def process_batch(self, scenes):
            return [self(scene) for scene in scenes]
"""
CORPORA = [
    "+speech.options.speakers=3",
    "+speech.options.utterance_seconds=1.5",
    "+noise.options.noise_count=3",
    "+noise.options.noise_seconds=6",
    "speech.train_utterances=2",
    "snr_db=5",
]


def list_overrides(name, directory, batch_size=1):
    """The overrides of one experiment, with its files in `directory`."""
    plugins = write_plugin_file(directory, PLUGINS, enhancers=["Wiener", "Smooth"])
    common = [f"plugins='{plugins}'", f"cache={directory}/cache", "mlflow.enabled=false"]
    common += [f"output={directory}/run"]
    systems = [
        f"+systems.smooth.enhancer={{name:smooth,batch_size:{batch_size}}}",
        "+systems.mmse.enhancer=log_mmse",
    ]
    if name == "paired":
        root = conebench.mix(*CORPORA, f"cache={directory}/cache", "ray.workers=0", f"output={directory}/set")
        sources = [f"test_set.{role}={root / role}" for role in ("clean", "noisy")]
        sources += [f"test_set.labels={root}/labels.csv", f"+systems.input.outputs={root}/noisy"]
        return ["experiment=paired", *sources, *systems, *common]
    return (
        CORPORA
        + common
        + {
            "mixed": [
                *systems,
                "only=[smooth,mmse]",
                "metrics=[stoi,si_sdr]",
                "+degradations={none:[],damaged:[clip,packet_loss]}",
            ],
            "generalisation": [
                "+systems.wiener.enhancer=wiener",
                "only=wiener",
                "gaps=true",
                "affinity=[distance]",
                "nmf.rank=4",
                "metrics=[si_sdr]",
            ],
            "conic": [
                "+systems.adapted={mapping:lcb,frames:10,measures:[distance]}",
                "+systems.blind={mapping:lcb,frames:noisy,noise:known}",
                "only=[oracle,combined,distance,cosine,best_in_pool,random_pick,adapted,blind]",
                "speech.adapt_utterances=1",
                "nmf.rank=6",
                "nmf.solver=plain",
                "nmf.iterations=20",
                "ensemble.iterations=10",
                "metrics=[segsnr]",
            ],
        }[name]
    )


def extract_scores(run):
    """By system and metric, the scores in the order of the trials."""
    scores = {
        f"noisy {metric}": rows.noisy.tolist()
        for metric, rows in run.scores[run.scores.system == next(iter(run.systems))].groupby("metric")
    }
    return scores | {
        " ".join(key): rows.enhanced.tolist() for key, rows in run.scores.groupby(["system", "metric"])
    }


def freeze_scores():
    from conebench.fingerprint import CACHE_VERSION

    frozen = {"cache_version": CACHE_VERSION}
    for name in ("paired", "mixed", "generalisation", "conic"):
        with tempfile.TemporaryDirectory() as directory:
            scores = extract_scores(conebench.run(*list_overrides(name, Path(directory))))
            frozen[name] = {key: [round(value, 5) for value in values] for key, values in scores.items()}
    text = json.dumps(frozen, indent=1)
    SCORES_FILE.write_text(re.sub(r"\n {3}|\n {2}(?=\])", "", text) + "\n")


if __name__ == "__main__":
    freeze_scores()
