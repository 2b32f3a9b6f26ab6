"""Third-party metrics that need no reference, or a transcript, or are a ratio of sums."""

import json

import numpy as np
import pytest
import soundfile

import conebench
from conebench.cli import main
from conebench.data.transcripts import TranscriptSource, find_transcripts
from conebench.errors import ConebenchError
from tests.runs import SMALL_OVERRIDES, write_plugin_file
from tests.scenes import generate_speech
from tests.trees import write_file

METRICS = """
from conebench.interfaces import Score

@dataclass
class Level:
    scale: float = 1
    unit, bounds, higher_is_better, needs = "", (0, 99), False, ()

    def __call__(self, pair):
        assert not len(pair.clean) and not pair.transcript
        return self.scale * pair.estimate.std()

class Letters:
    unit, bounds, higher_is_better, needs = "", (0, 99), False, ["transcript"]

    def __call__(self, pair):
        words = len(pair.transcript.split())
        return Score(len(pair.transcript) / words, weight=words, text=pair.transcript.upper(), note="shouted")
"""
NAMES = [f"p{index % 2}_00{index}" for index in range(6)]


@pytest.fixture
def plugin(paired_overrides, working_directory):
    return write_plugin_file(working_directory, METRICS, metrics=["Level", "Letters"])


@pytest.fixture
def no_reference_overrides(paired_overrides, plugin):
    overrides = [
        override for override in paired_overrides if not override.startswith(("test_set.clean", "metrics"))
    ]
    return [*overrides, f"plugins={plugin}", "ray.workers=0"]


def test_without_references_silent_and_truncated_outputs_fail(no_reference_overrides):
    systems = {
        "half": lambda x, rate: x / 2,
        "mute": lambda x, rate: 0 * x,
        "cut": lambda x, rate: x[:8000] / 9,
    }
    run = conebench.evaluate(systems, *no_reference_overrides, "metrics=[level]")
    assert run.get_panel().ranked_systems == ["half"]
    assert run.get_panel().values.half.tolist() == pytest.approx(run.get_panel().noisy / 2)
    assert run.scores.groupby("system").error.first().str.contains("silent|lacks over a tenth").sum() == 2
    assert (run.folder / "examples/best_noisy.wav").is_file()


def test_score_accepts_recordings_without_references_and_metric_options(plugin, working_directory, capsys):
    for name in NAMES[1:]:
        write_file(
            working_directory / f"other/{name}_enhanced.wav",
            soundfile.read(f"noisy/{name}.wav")[0] / 2,
            subtype="FLOAT",
        )
    arguments = ["--plugin", str(plugin), "--metrics", "[{name:level,scale:2}]", "--json", "--workers", "0"]
    assert main(["score", f"noisy/{NAMES[0]}.wav", *arguments]) == 0
    level = soundfile.read(f"noisy/{NAMES[0]}.wav")[0].std()
    assert json.loads(capsys.readouterr().out) == {"level": pytest.approx(2 * level)}
    assert main(["score", "--no-reference", "other", "noisy", *arguments]) == 1
    scores_by_system = json.loads(capsys.readouterr().out)
    assert scores_by_system["other"]["only_clean"] == NAMES[:1]
    scores = [soundfile.read(f"noisy/{name}.wav")[0].std() for name in NAMES[1:]]
    assert scores_by_system["other"]["summary"]["level"]["mean"] == pytest.approx(np.mean([99, *scores]))


def test_a_metric_with_unmet_needs_is_rejected_before_the_trials(no_reference_overrides):
    system = "+systems.mmse.enhancer=log_mmse"
    with pytest.raises(ConebenchError, match="no clean reference, so stoi and lsd cannot"):
        conebench.run(*no_reference_overrides, system, "metrics=[stoi,level,lsd]")
    with pytest.raises(ConebenchError, match=r"letters needs transcripts, and 6 of 6 .* column named text"):
        conebench.run(*no_reference_overrides, system, "metrics=[letters]")


def test_the_default_metrics_exclude_those_with_other_needs(plugin):
    means = conebench.score(
        clean=generate_speech(1), estimate=generate_speech(1) / 2, rate=16000, plugins=[plugin], workers=0
    ).means
    assert len(means) == 13


def test_weighted_means_agree_in_all_views_and_an_empty_transcript_excludes_the_trial(
    paired_overrides, plugin, working_directory
):
    texts = ["a", "a b c d e f", "abcdefgh, i", "ab cd", "abc", ""]
    rows = [
        f'{name},{"xy"[k // 3]},"{text}"' for k, (name, text) in enumerate(zip(NAMES, texts, strict=True))
    ]
    write_file(working_directory / "labels.csv", "\n".join(["file,group,Text", *rows]))
    overrides = (
        *paired_overrides,
        f"plugins={plugin}",
        "test_set.labels=labels.csv",
        "+systems.same.outputs=noisy",
    )
    for output in ("computed", "cached"):
        run = conebench.run(*overrides, "metrics=[letters]", "ray.workers=0", f"output={output}")
        assert run.summary()[["enhanced", "noisy", "clean"]].iloc[0].tolist() == pytest.approx([31 / 12] * 3)
        assert run.get_panel().average_by("group", absolute=True).same.tolist() == pytest.approx(
            [23 / 9, 8 / 3]
        )
        assert sorted(run.texts().text.dropna()) == sorted(text.upper() for text in texts[:5])
    assert run.scores.set_index("fault").error["trial"].startswith("the transcript is empty")
    assert run.provenance["labels"] == ["utterance", "group"]
    assert "shouted" in run.scores.notes[0]

    for name, text in zip(NAMES, texts, strict=True):
        write_file(working_directory / f"clean/{name}.txt", text)
    scores = conebench.score(clean="clean", estimate="noisy", metrics="letters", plugins=[plugin], workers=0)
    assert scores.means == {"letters": pytest.approx(31 / 12)}


@pytest.mark.parametrize(
    ("audio", "file", "content"),
    [
        (
            "61/70968/61-70968-0001.flac",
            "61/70968/61-70968.trans.txt",
            "61-70968-0000 NO\n61-70968-0001 Go on",
        ),
        ("DR1/FCJF0/SA1.WAV.wav", "DR1/FCJF0/SA1.TXT", "0 46797 Go on\n"),
        ("wav48/p225/p225_001_mic1.flac", "txt/p225/p225_001.txt", "Go on\n"),
        ("clean_testset_wav/p232_001.wav", "testset_txt/p232_001.txt", "\ufeffGo\r\non\r\n"),
    ],
)
def test_transcripts_are_found_in_each_corpus_layout(tmp_path, audio, file, content):
    write_file(tmp_path / file, content)
    sources = {
        "x": TranscriptSource(None, (write_file(tmp_path / audio, b""),)),
        "y": TranscriptSource(None, (tmp_path / "y.wav",)),
    }
    assert find_transcripts(sources) == ({"x": "Go on"}, [])


def test_mix_writes_the_transcripts_of_a_manifest(working_directory):
    for name in "ab":
        write_file(working_directory / f"{name}.wav", generate_speech(1, speaker=ord(name)))
    write_file(working_directory / "speech.csv", 'path,speaker,transcript\na.wav,a,"one, two"\nb.wav,b,three')
    output_directory = conebench.mix(*SMALL_OVERRIDES[2:], "speech.root=speech.csv", "output=set")
    lines = (output_directory / "labels.csv").read_text().splitlines()
    assert [lines[0][-5:], lines[1][-11:], lines[-1][-6:]] == [",text", ',"one, two"', ",three"]
