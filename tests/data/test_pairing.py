import random
from pathlib import Path

import pytest

from conebench.data.pairing import index_audio_files, match_references, pair_files
from conebench.errors import ConebenchError

DNS = "book_11346_chp_0012_reader_08537_8_kFu2mH7D77k-5YOm_snr6_tl-35_fileid_12"


def build_file_index(*names):
    return {name: Path(f"{name}.wav") for name in names}


def create_files(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def test_files_are_named_by_their_path_without_extensions(tmp_path):
    create_files(
        tmp_path, "b/x.wav.wav", "A.WAV", "cafe\u0301.flac", "1.10.wav", "1.08.wav", "._A.WAV", "a.txt"
    )
    assert list(index_audio_files(tmp_path)) == ["1.08", "1.10", "A", "b/x", "caf\u00e9"]
    assert index_audio_files(tmp_path / "b/x.wav.wav") == {"x": tmp_path / "b/x.wav.wav"}


def test_missing_directory_empty_directory_and_name_collisions_are_errors(tmp_path):
    with pytest.raises(ConebenchError, match="no file or folder"):
        index_audio_files(tmp_path / "absent")
    with pytest.raises(ConebenchError, match="no audio files"):
        index_audio_files(tmp_path)
    create_files(tmp_path, "x.wav", "x.wav.wav", "x.flac", "y.wav", "y.mp3")
    with pytest.raises(ConebenchError, match=r"x\.flac, .*x\.wav and .*x\.wav\.wav\n.*y\.mp3 and .*y\.wav"):
        index_audio_files(tmp_path)


@pytest.mark.parametrize(
    ("name", "other"),
    [
        ("p232_001", "P232_001"),
        ("p232_001", "p232_001_enhanced"),
        ("p232_001", "enhanced_p232_001"),
        ("p232_001", "p232_001_DeepFilterNet3"),
        ("p232_001", "p232_001.wav-out"),
        ("p232_001", "epoch_30/p232_001_16k"),
        ("spk1/001", "001"),
        ("spk1/001", "001_DeepFilterNet3"),
        ("spk1/001", "spk1_001"),
        ("spk1/001", "out/spk1/gtcrn_001"),
        ("spk1/001", "spk1/out/001"),
        ("test/spk1/001", "spk1/001"),
        ("19/198/19-198-0001", "wavs/19-198-0001"),
        ("clean_fileid_12", DNS),
        (DNS, "enhanced_fileid_12"),
        (DNS, DNS + "_nsnet2"),
        ("x_clean", "x_noisy"),
        ("x_noisy", "x_noisy_gtcrn"),
        ("17/clean", "17/enhanced"),
    ],
)
def test_common_output_names_are_paired(name, other):
    assert pair_files([name, "unmatched"], build_file_index(other, "stray")) == {name: other}
    assert match_references(build_file_index(name, "unmatched"), build_file_index(other, "stray")) == {
        other: name
    }


@pytest.mark.parametrize(
    ("name", "other"),
    [
        ("p232_001", "p232_0010"),
        ("a1", "a10_enhanced"),
        ("utt_1", "utt_1_2"),
        ("utt_1", "utt_1_2_enhanced"),
        ("1_2", "3_1_2"),
        ("take_1", "take_1.5"),
        ("spk1/001", "spk2/001"),
        ("spk1/001", "spk2_001"),
        ("alice/001", "bob/001_enhanced"),
        ("spk1", "spk1/001"),
        ("5dB/x", "-5dB/x"),
        ("x_5dB", "x_-5dB_enhanced"),
        ("0dB/p232/p232_001", "5dB/p232/p232_001"),
        ("clean_fileid_1", DNS),
        (DNS, DNS.replace("snr6", "snr7")),
        ("कि", "का"),
    ],
)
def test_names_of_different_recordings_are_not_paired(name, other):
    assert pair_files([name], build_file_index(other)) == {}
    assert match_references(build_file_index(name), build_file_index(other)) == {}


def test_output_is_paired_with_the_longest_matching_name():
    assert pair_files(["utt", "utt_b"], build_file_index("utt_b_out")) == {"utt_b": "utt_b_out"}
    assert pair_files(["utt", "utt_b"], build_file_index("utt_b", "utt_b_out")) == {"utt_b": "utt_b"}
    assert pair_files(["x", "a/x"], build_file_index("x_out", "a/x_out")) == {"x": "x_out", "a/x": "a/x_out"}


def test_one_error_names_all_files_that_could_match():
    with pytest.raises(ConebenchError) as error:
        pair_files(["x", "a/y", "b/y", "z"], build_file_index("x_enhanced", "x_noisy", "old/x", "y", "z"))
    assert str(error.value).split("\n  ")[1:] == [
        "y.wav could go with a/y or b/y",
        "x could go with x_enhanced.wav, x_noisy.wav or old/x.wav",
    ]


def test_noisy_files_in_several_conditions_share_a_reference():
    noisy = build_file_index("0dB/x", "5dB/x", "-5dB/x", "x_babble_5dB", "x_car_0dB", "x_2.5dB")
    assert match_references(build_file_index("x", "y"), noisy) == dict.fromkeys(noisy, "x")


@pytest.mark.parametrize(
    ("clean", "noisy"),
    [(["x"], ["x_noisy", "x_enhanced"]), (["x"], ["x", "X"]), (["a/x", "b/x"], ["x"]), (["a", "b"], ["a_b"])],
)
def test_ambiguous_reference_is_an_error(clean, noisy):
    with pytest.raises(ConebenchError) as error:
        match_references(build_file_index(*clean), build_file_index(*noisy))
    assert all(f"{name}.wav" in str(error.value) for name in clean + noisy)


@pytest.mark.parametrize("form", ["{}_enhanced", "out/{}", "{}_DeepFilterNet3"])
def test_missing_and_extra_outputs_never_cause_a_wrong_pair(form):
    generator = random.Random(0)
    all_names = [f"s{s}/utt_{n}{take}" for s in range(12) for n in range(12) for take in ("", "_1", "_10")]
    names, output_names = generator.sample(all_names, 200), generator.sample(all_names, 200)
    assert pair_files(names, build_file_index(*map(form.format, output_names))) == {
        n: form.format(n) for n in names if n in output_names
    }
