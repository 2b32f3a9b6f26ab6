import csv
import math

import pytest

from conebench.data.labels import read_labels
from conebench.errors import ConebenchError
from conebench.text import escape_csv_formula


@pytest.fixture
def read(tmp_path):
    def read(text, *names):
        (tmp_path / "labels.csv").write_text(text, encoding="utf-8", newline="")
        labels, errors = read_labels(tmp_path / "labels.csv", {name: name for name in names})
        return labels, [error.replace(f"{tmp_path}/", "") for error in errors]

    return read


@pytest.mark.parametrize(
    "text",
    [
        "file,speaker,noise,snr_db,Room\na,007,NA,-2.5,1.10\n",
        "\ufeffMy set;;\r\n\r\nFile name;Speaker ID;Noise type;SNR (dB);Room\r\na.wav;007;NA;-2,5;1.10\r\n",
        "\tutterance\tspk\tnoise\tSNR\tRoom\n0\tC:\\set\\noisy\\A.WAV\t007\tNA\t\u22122.5 dB\t1.10\n",
        "noisy_path, speaker, noise, snr, Room\n/data/a.flac, 007, NA, '-2.5, 1.10\n",
    ],
)
def test_tables_are_read_as_spreadsheets_save_them(read, text):
    assert read(text, "a") == ({"a": {"speaker": "007", "noise": "NA", "snr_db": -2.5, "Room": "1.10"}}, [])


def test_the_voicebank_log_has_no_header(read):
    labels, errors = read("p232_001 bus 1.750000e+01\r\n\np257_002  cafe\t-5\n", "p232_001", "p257_002")
    assert labels["p232_001"] == {"speaker": "p232", "noise": "bus", "snr_db": 17.5}
    assert labels["p257_002"] == {"speaker": "p257", "noise": "cafe", "snr_db": -5}
    assert not errors


def test_snrs_that_are_not_plain_numbers(read):
    labels, errors = read("file,snr\na,clean\nb,inf\nc,\nd,N/A\ne,0\nf,loud\n", *"abcdef")
    assert [row["snr_db"] for row in labels.values()] == [math.inf, math.inf, None, None, 0, None]
    assert errors == ["Line 7 of labels.csv gives the SNR 'loud', which is not a number."]


def test_labels_written_by_mix_round_trip(tmp_path):
    names = ["=1+1", "-x", "@a", "'a", "007", "NA", "1.08", 'a,"b"', "a;b\tc", "a\nb", "<b>x</b>", "A", "a"]
    with open(tmp_path / "labels.csv", "w", newline="") as file:
        rows = [
            [escape_csv_formula(f"{name}.wav"), escape_csv_formula(name), escape_csv_formula(name), -0.1]
            for name in names
        ]
        csv.writer(file).writerows([["file", "speaker", "noise", "snr_db"], *rows])
    expected = {name: {"speaker": name, "noise": name, "snr_db": -0.1} for name in names}
    assert read_labels(tmp_path / "labels.csv", {name: name for name in names}) == (expected, [])


def test_the_file_column_is_the_one_that_names_the_files(read):
    labels, _ = read("name,id,system,noise,noise type\nAnn,a,x,n1,car\n", "a")
    assert labels == {"a": {"name_label": "Ann", "system_label": "x", "noise": "n1", "noise type": "car"}}


def test_row_may_name_the_clean_file_or_omit_directories(tmp_path):
    (tmp_path / "l.csv").write_text("file,room\nclean/x_clean.wav,1\ny,2\n")
    noisy, clean = {"x_noisy": "x_noisy", "s/y": "s/y"}, {"x_clean": "x_noisy"}
    labels = {"x_noisy": {"room": "1"}, "s/y": {"room": "2"}}
    assert read_labels(tmp_path / "l.csv", noisy, clean) == (labels, [])


def test_all_errors_are_listed_and_every_trial_has_the_same_keys(read):
    labels, errors = read("file,room\na,1\na.wav,1\na,2\ns3/x,1\nx,1\ns1/x\n", "a", "s1/x", "s2/x")
    assert labels == {"a": {"room": "1"}, "s1/x": {"room": None}, "s2/x": {"room": None}}
    assert errors == [
        "Line 4 of labels.csv disagrees with an earlier row for a.",
        "Line 5 of labels.csv names 's3/x', which matches no file.",
        "Line 6 of labels.csv names 'x', which could be s1/x or s2/x.",
        "labels.csv has no row for s2/x.",
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a,p1,5\n", "needs a header row"),
        ("file,snr,SNR (dB)\na,1,2\n", "more than one column for snr_db"),
        ("file,snr\na,2,5\n", "more cells than the header"),
    ],
)
def test_a_table_that_cannot_be_read_names_the_cause(read, text, cause):
    with pytest.raises(ConebenchError, match=cause):
        read(text, "a")
