import pytest

from conebench.data.corpus import choose_speakers, find_noises, find_speech
from conebench.errors import ConebenchError
from conebench.registry import Registry
from tests.trees import add_junk_files, write_file

SEXES = {"10": "F", "9": "F", "2": "M", "1": "F", "30": "M"}
PLUGIN = """
from conebench.hooks import hookimpl
from conebench.interfaces import Noise

class Mine:
    priority = 5
    def recognises(self, root): return (root / "mine").exists()
    def noises(self, root): return [Noise("from mine", ())]

class Fussy(Mine):
    priority = 6
    def __init__(self, key: str): self.key = key
    def noises(self, root): return [Noise(self.key, ())]

@hookimpl
def conebench_corpora(): return {"mine": Mine, "fussy": Fussy}
"""


@pytest.fixture(scope="module")
def registry():
    return Registry()


def test_listing_uses_natural_order_and_expands_a_tilde(registry, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    ids = [("s2", "a2"), ("s2", "A10"), ("s2", "b"), ("s007", "1"), ("s7", "1"), ("S10", "1")]
    for speaker, name in ids:
        write_file(tmp_path / "my [é], (1)" / speaker / f"{name}.wav", "")
    assert [
        (utterance.speaker, utterance.name) for utterance in find_speech(registry, "~/my [é], (1)")
    ] == ids


def test_the_highest_priority_wins_unless_a_layout_is_named(tmp_path):
    registry = Registry([write_file(tmp_path / "plugin.py", PLUGIN)])
    write_file(tmp_path / "mine" / "a.wav", "")
    assert find_noises(registry, str(tmp_path))[0].name == "from mine"
    assert find_noises(registry, str(tmp_path), "folder")[0].name == "mine"
    assert find_noises(registry, str(tmp_path), "fussy", {"key": "given"})[0].name == "given"


@pytest.mark.parametrize(("find", "key"), [(find_speech, "speech"), (find_noises, "noise")])
@pytest.mark.parametrize(
    ("root", "layout", "options", "message"),
    [
        ("", "auto", {}, "{}.root is empty"),
        ("gone", "auto", {}, "{}.root does not exist"),
        ("~nobody-by-this-name/x", "auto", {}, "{}.root does not exist"),
        ("gone", "timit", {}, "{}.root does not exist"),
        (".", "auto", {}, "{}.root holds no audio"),
        (".", "timit", {}, "set {}.layout"),
        (".DS_Store", "auto", {}, "{}.root is neither a folder nor"),
        (".", "synthetic", {}, "would ignore"),
        (".", "timmit", {}, "Did you mean timit"),
        ("<synthetic>", "auto", {"speaker": 2}, "Did you mean speakers"),
        ("<synthetic>", "auto", {"speakers": 0}, "at least 1"),
    ],
)
def test_invalid_root_is_reported_with_its_key(
    registry, tmp_path, monkeypatch, find, key, root, layout, options, message
):
    add_junk_files(tmp_path)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ConebenchError, match=message.format(key)):
        find(registry, root, layout, options)


def test_two_files_with_one_id_are_rejected(registry, tmp_path):
    for name in ("a.wav", "a.flac"):
        write_file(tmp_path / "s" / name, "")
    with pytest.raises(ConebenchError, match=r"s/a names both .*a\.flac and .*a\.wav"):
        find_speech(registry, str(tmp_path))
    with pytest.raises(ConebenchError, match="one noise twice"):
        find_noises(registry, str(tmp_path / "s"))


def test_one_file_with_two_ids_is_rejected(registry, tmp_path):
    path = write_file(tmp_path / "list.csv", "path,speaker\na.wav,x\n./a.wav,y\n")
    with pytest.raises(ConebenchError, match="is both x/a and y/a"):
        find_speech(registry, str(path))


@pytest.mark.parametrize(
    ("count", "balance", "chosen"),
    [
        (None, False, "1 2 9 10 30"),
        (99, False, "1 2 9 10 30"),
        (3, False, "1 2 9"),
        (2, True, "1 2"),
        (4, True, "1 2 9 30"),
        (None, True, "1 2 9 30"),
    ],
)
def test_speakers_are_chosen_by_count_and_balance(count, balance, chosen):
    assert choose_speakers(SEXES, count, balance) == chosen.split()


@pytest.mark.parametrize(
    ("sexes", "count", "message"),
    [
        (SEXES, 0, "at least 1"),
        (SEXES, 3, "even number"),
        (SEXES, 6, "3 of each sex, but the corpus has 3 female and 2 male"),
        ({"a": "F"}, None, "1 female and 0 male"),
        ({"a": "F", "b": None}, 2, "unknown for 1 more, such as b"),
    ],
)
def test_impossible_balance_is_an_error(sexes, count, message):
    with pytest.raises(ConebenchError, match=message):
        choose_speakers(sexes, count, True)


def test_balancing_skips_speakers_of_unknown_sex():
    assert choose_speakers({"0": None} | SEXES, 2, True) == ["1", "2"]
