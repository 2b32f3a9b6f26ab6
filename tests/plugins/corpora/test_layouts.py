import unicodedata

import numpy as np
import pytest
import scipy.io

from conebench.audio.files import load_audio
from conebench.data.corpus import find_noises, find_speech
from conebench.errors import ConebenchError
from conebench.registry import Registry
from tests import trees
from tests.trees import write_file

SPEECH, NOISES = trees.generate_speakers(), trees.generate_noises()
SAMPLES = [samples / 32768 for _, _, samples in trees.iter_utterances(SPEECH)]
REGISTRY = Registry()


def list_utterances(root, layout="auto", **options):
    return find_speech(REGISTRY, str(root), layout, options)


def list_noises(root, layout="auto", **options):
    listing = find_noises(REGISTRY, str(root), layout, options)
    return {noise.name: noise.recordings for noise in listing}


def get_sexes(utterances):
    return {utterance.speaker: utterance.sex for utterance in utterances}


def load_samples(utterances, rate=16000):
    return np.array([load_audio(utterance.recording, rate) for utterance in utterances])


@pytest.mark.parametrize(
    ("write", "options"),
    [
        (trees.write_plain_corpus, {}),
        (trees.write_plain_corpus, {"extension": "FLAC"}),
        (trees.write_timit, {}),
        (trees.write_timit, {"duplicates": True}),
        (trees.write_timit, {"lower": True, "duplicates": True}),
        (trees.write_manifest, {}),
        (trees.write_manifest, {"delimiter": ";"}),
        (trees.write_manifest, {"delimiter": "\t"}),
    ],
)
def test_the_same_audio_gives_the_same_utterances_in_every_layout(tmp_path, write, options):
    listing = list_utterances(write(tmp_path / "my data, (é)", SPEECH, **options))
    expected = [(speaker, sentence, speaker[0]) for speaker, sentence, _ in trees.iter_utterances(SPEECH)]
    assert [(utterance.speaker, utterance.name, utterance.sex) for utterance in listing] == expected
    np.testing.assert_array_equal(load_samples(listing), SAMPLES)


def test_timit_never_tests_on_the_sentences_that_all_speakers_read(tmp_path):
    listing = list_utterances(trees.write_timit(tmp_path, SPEECH))
    assert [utterance.name for utterance in listing if not utterance.testable] == ["SA1", "SA2"] * 2


def test_duplicate_timit_tree_counts_once_and_other_audio_is_logged(tmp_path, caplog):
    trees.write_timit(tmp_path / "upper", SPEECH)
    trees.write_timit(tmp_path / "lower", SPEECH, lower=True)
    write_file(tmp_path / "sample.wav", "")
    assert len(list_utterances(tmp_path)) == 20
    assert "sample.wav" in caplog.text


def test_noisy_version_of_timit_is_rejected(tmp_path):
    trees.write_timit(tmp_path / "clean", SPEECH)
    trees.write_timit(tmp_path / "babble", {"FABC0": SPEECH["MABC1"]})
    with pytest.raises(ConebenchError, match="one version of TIMIT"):
        list_utterances(tmp_path)


def test_a_root_may_lie_inside_a_corpus(tmp_path, monkeypatch):
    monkeypatch.chdir(trees.write_timit(tmp_path, SPEECH) / "data/TRAIN/DR1/FABC0")
    assert get_sexes(list_utterances(".")) == {"FABC0": "F"}


def test_speech_corpus_is_read_as_noise_only_with_an_explicit_layout(tmp_path):
    root = trees.write_timit(tmp_path, SPEECH, duplicates=True) / "data"
    with pytest.raises(ConebenchError, match=r"read as timit.*noise\.layout"):
        list_noises(root)
    assert {name: len(files) for name, files in list_noises(root, "folder").items()} == {
        "TEST": 10,
        "TRAIN": 10,
    }


@pytest.mark.parametrize("byte_order", "<>")
def test_aurora_gives_each_clean_utterance_once_in_either_byte_order(tmp_path, byte_order):
    listing = list_utterances(trees.write_aurora(tmp_path, SPEECH, byte_order))
    assert get_sexes(listing) == {"FAA": "F", "MAB": "M"}
    np.testing.assert_array_equal(load_samples(listing, 8000), np.array(SAMPLES)[:, ::2])


def test_aurora_accepts_a_byte_order_and_rejects_noisy_directories(tmp_path):
    root = trees.write_aurora(tmp_path, SPEECH)
    assert {utterance.recording.byte_order for utterance in list_utterances(root, byte_order="little")} == {
        "little"
    }
    with pytest.raises(ConebenchError, match="only Aurora-2's noisy speech"):
        list_utterances(root / "SPEECHDATA/TESTA/N1_SNR-5")


@pytest.mark.parametrize("inner", [".", "LibriSpeech", "LibriSpeech/test-clean"])
def test_librispeech_from_any_depth(tmp_path, inner):
    listing = list_utterances(trees.write_librispeech(tmp_path, SPEECH) / inner)
    assert get_sexes(listing) == {"19": "F", "119": "M"}
    plain = list_utterances(tmp_path / "LibriSpeech/test-clean", "folder")
    assert [(utterance.name, utterance.recording) for utterance in listing] == [
        (utterance.name, utterance.recording) for utterance in plain
    ]


@pytest.mark.parametrize(
    ("names", "inner"),
    [
        (["wav48/{speaker}/{utterance}.wav"], "."),
        (["wav48/{speaker}/{utterance}.wav"], "wav48"),
        (["wav48/{speaker}/{utterance}_mic1.flac", "wav48/{speaker}/{utterance}_mic2.flac"], "."),
        (["wav48/{speaker}/{utterance}_mic2.flac"], "."),
        (["{utterance}.wav"], "."),
        (["clean_testset_wav/{utterance}.wav", "noisy_testset_wav/{utterance}.wav"], "."),
    ],
)
def test_vctk_and_voicebank(tmp_path, names, inner):
    listing = list_utterances(trees.write_vctk(tmp_path, SPEECH, names) / inner)
    assert get_sexes(listing) == {"p225": "F", "p226": "M"}
    assert listing[0].name == "p225_001"
    assert listing[0].recording.path == tmp_path / names[0].format(speaker="p225", utterance="p225_001")
    np.testing.assert_array_equal(load_samples(listing), SAMPLES)


def test_noisy_voicebank_speech_is_rejected(tmp_path):
    with pytest.raises(ConebenchError, match="only VoiceBank's noisy speech"):
        list_utterances(trees.write_vctk(tmp_path, SPEECH, ["noisy_trainset_28spk_wav/{utterance}.wav"]))


@pytest.mark.parametrize("layout", ["auto", "folder"])
def test_noisex_as_matlab_and_as_wav_gives_the_same_samples(tmp_path, layout):
    mat, wav = (
        list_noises(trees.write_noisex(tmp_path / str(mat), NOISES, mat), layout) for mat in (True, False)
    )
    assert list(mat) == list(wav) == ["f16", "hfchannel", "volvo"]
    for name in mat:
        assert mat[name][0].header() == wav[name][0].header()
        np.testing.assert_array_equal(load_audio(mat[name][0], 16000), load_audio(wav[name][0], 16000))


def test_noisex_in_both_forms_counts_once(tmp_path):
    trees.write_noisex(tmp_path / "wav", NOISES)
    trees.write_noisex(tmp_path / "mat", NOISES, mat=True)
    assert [recording.path.suffix for (recording,) in list_noises(tmp_path).values()] == [".mat"] * 3
    assert [
        recording.header().rate for (recording,) in list_noises(tmp_path / "mat", mat_rate=8000).values()
    ] == [8000] * 3


def test_noisex_beside_its_8_khz_copies_takes_the_originals(tmp_path):
    trees.write_noisex(tmp_path / "full", NOISES)
    for name in ("f16", "leopard"):
        write_file(tmp_path / "8k" / f"{name}.wav", NOISES["f16"][:8000], 8000, subtype="PCM_U8")
    scipy.io.savemat(tmp_path / "8k" / "volvo.mat", {"volvo": NOISES["volvo"], "fs": 8000})
    rates = {name: recording.header().rate for name, (recording,) in list_noises(tmp_path).items()}
    assert rates == {"f16": 19980, "hfchannel": 19980, "leopard": 8000, "volvo": 19980}


def test_vctk_never_tests_on_the_passages_that_all_speakers_read(tmp_path):
    for number in (1, 24, 25, 366):
        write_file(tmp_path / "p225" / f"p225_{number:03}_mic1.flac", "")
    assert [utterance.name for utterance in list_utterances(tmp_path) if utterance.testable] == [
        "p225_025",
        "p225_366",
    ]


@pytest.mark.parametrize("template", ["{k}k/{name}", "{name}_{k}k/{name}", "{name}_{k}k"])
def test_demands_two_archives_side_by_side_give_each_scene_once(tmp_path, template):
    for name, k in (("DKITCHEN", 16), ("DKITCHEN", 48), ("TBUS", 16), ("TBUS", 48)):
        for channel in ("ch01.wav", "ch02.wav"):
            write_file(tmp_path / template.format(name=name, k=k) / channel, NOISES["f16"], 1000 * k)
    rates = {name: recording.header().rate for name, (recording,) in list_noises(tmp_path).items()}
    assert rates == {"DKITCHEN": 48000, "TBUS": 48000}


def test_two_scenes_of_one_name_and_rate_are_rejected(tmp_path):
    trees.write_demand(tmp_path / "mine", NOISES)
    trees.write_demand(tmp_path / "yours", NOISES)
    with pytest.raises(ConebenchError, match="duplicates"):
        list_noises(tmp_path)


def test_demand_gives_one_microphone_of_each_scene(tmp_path):
    trees.write_demand(tmp_path / "DEMAND", NOISES)
    write_file(tmp_path / "rain.wav", "")
    listing = list_noises(tmp_path, channel=2)
    assert list(listing) == ["F16", "HFCHANNEL", "rain", "VOLVO"]
    assert list(map(str, listing["F16"])) == [str(tmp_path / "DEMAND/F16/ch02.wav")]
    with pytest.raises(ConebenchError, match=r"no channel 9.*1, 2, 3"):
        list_noises(tmp_path, channel=9)
    with pytest.raises(ConebenchError, match="several microphones"):
        list_noises(tmp_path, "folder")


def test_noise_in_the_folder_layout_is_a_file_or_a_directory(tmp_path):
    for name in ("<b>x.wav", "=1+1/1.wav", "=1+1/more/2.flac", "a(1).v2.mp3", "take.08.wav"):
        write_file(tmp_path / name, "")
    listing = {name: len(files) for name, files in list_noises(tmp_path).items()}
    assert listing == {"<b>x": 1, "=1+1": 2, "a(1).v2": 1, "take.08": 1}


def test_duplicate_stems_of_a_speaker_keep_their_directories(tmp_path):
    for name in ("s/one/1.wav", "s/two/1.wav", "s/two/ch01.wav", "t/one/1.wav"):
        write_file(tmp_path / name, "")
    assert [utterance.name for utterance in list_utterances(tmp_path)] == ["ch01", "one/1", "two/1", "1"]


def test_file_outside_a_speaker_directory_is_rejected(tmp_path):
    write_file(tmp_path / "a.wav", "")
    with pytest.raises(ConebenchError, match=r"a\.wav belongs to no speaker"):
        list_utterances(tmp_path)


def test_accents_are_one_name_however_they_are_stored(tmp_path):
    write_file(tmp_path / unicodedata.normalize("NFD", "Zoé") / "a.wav", "")
    write_file(tmp_path / "speakers.csv", "Speaker;Gender\nZoé;female\n")
    assert get_sexes(list_utterances(tmp_path)) == {"Zoé": "F"}


def test_a_manifests_cells_stay_text(tmp_path):
    rows = [
        "My corpus",
        "",
        "Speaker ID,notes,File,sex",
        "007,,a.wav,f",
        "7,,b.wav,",
        ",,,",
        " NA , x,c.wav ,M",
    ]
    listing = list_utterances(write_file(tmp_path / "list.CSV", "\n".join([*rows, "=1+1,,d.wav,NA"])))
    assert get_sexes(listing) == {"007": "F", "7": None, "NA": "M", "=1+1": None}


def test_a_manifests_paths_are_relative_absolute_or_from_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", "/home/x")
    rows = "path\tspeaker\tutterance\nsub\\a.wav\ts\t1\n/data/a.wav\ts\t2\n~/a.wav\ts\t3\n"
    listing = {
        utterance.name: str(utterance.recording)
        for utterance in list_utterances(write_file(tmp_path / "list.tsv", rows))
    }
    assert listing == {"1": str(tmp_path / "sub/a.wav"), "2": "/data/a.wav", "3": "/home/x/a.wav"}


def test_a_manifest_of_noises(tmp_path):
    named = list_noises(write_file(tmp_path / "a.csv", "noise,path\ncar,2.wav\nrain,3.wav\ncar,1.wav\n"))
    assert {name: [recording.path.stem for recording in files] for name, files in named.items()} == {
        "car": ["2", "1"],
        "rain": ["3"],
    }
    assert list(list_noises(write_file(tmp_path / "b.csv", "path\nx/rain.wav\ncar.mat\n"))) == ["car", "rain"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a.wav,s\n", "needs a header row with the columns: path, speaker"),
        ("path,speaker\n", "holds no audio"),
        ("path,speaker\na.wav,s\nb.wav,\n", "Line 3 of .* has no speaker"),
        ("path,speaker\na, b.wav,s\n", "Line 2 of .* more cells than the header"),
        ("path,file,speaker\na.wav,b.wav,s\n", "more than one column for the path"),
        ("path,speaker,sex\na.wav,s,1\n", "Line 2 of .* gives the sex '1'"),
        ("path,speaker,sex\na.wav,s,F\nb.wav,s,M\n", "Line 3 of .* a second sex"),
        ('path,speaker\na.wav,"s\nb.wav,t\n', "Line 2 of .* quotation mark"),
        ("path,speaker\na.wav,s\0\n", "Line 2 of .*x00"),
        ("path,speaker\né.wav,s\n".encode("cp1252"), "Save it as CSV UTF-8"),
    ],
)
def test_invalid_manifest_is_reported_with_its_cause(tmp_path, content, message):
    with pytest.raises(ConebenchError, match=message):
        list_utterances(write_file(tmp_path / "list.csv", content))
