"""The typed record converts to and from the stored JSON and text without loss."""

import json
from dataclasses import replace

import pytest

from conebench.errors import ConebenchError
from conebench.provenance import (
    CorrectionCode,
    CorrectionNote,
    FailureCode,
    FailureReason,
    SystemMetadata,
    decode_notes,
    encode_notes,
    serialize_metadata,
)
from conebench.results.migration import read_metadata
from tests.results.fabricate import write_fake_run, write_hostile_run


def test_metadata_serializes_to_the_stored_json(tmp_path):
    run = write_hostile_run(tmp_path, baseline="not UTF-8: \udcff")
    assert serialize_metadata(run.metadata) == json.loads((tmp_path / "provenance.json").read_bytes())


def test_a_system_has_only_the_keys_of_its_kind():
    common_keys = {"role", "knows", "enhancer", "outputs", "trained_on"}
    assert serialize_metadata(SystemMetadata()).keys() == common_keys
    assert serialize_metadata(SystemMetadata(fits=0)).keys() == common_keys | {"fits"}
    dictionary_keys = {"base", "mapping", "frames", "selector", "measures"}
    assert serialize_metadata(SystemMetadata(base="own + nmf")).keys() == common_keys | dictionary_keys


def test_an_invalid_value_is_an_error_that_names_its_key(tmp_path):
    provenance = write_fake_run(tmp_path).provenance
    provenance["systems"]["oracle"]["knows"] = 3
    (tmp_path / "provenance.json").write_text(json.dumps(provenance))
    with pytest.raises(ConebenchError, match=r"Cannot read .* systems\.oracle\.knows is invalid"):
        read_metadata(tmp_path / "provenance.json")


@pytest.mark.parametrize("code", CorrectionCode)
def test_each_correction_is_decoded_from_its_text(code):
    values = {"source_rate": 48000, "rate": 16000, "channel": 1, "channel_count": 2, "max_cut_ms": 100}
    values["text"] = "a metric's {note}\non two lines"
    note = CorrectionNote(code, **{name: values[name] for name in values if f"{{{name}}}" in code.value})
    notes = [note, replace(note, in_noisy_signal=True)]
    assert decode_notes(encode_notes([*notes, note])) == notes


def test_notes_that_differ_only_in_their_numbers_have_one_group_key():
    notes = decode_notes("channel 1 of 2 was used; channel 3 of 4 was used; 2.5 s skipped; 10 s skipped")
    assert len({note.group_key for note in notes}) == 2


@pytest.mark.parametrize("code", FailureCode)
def test_each_failure_is_decoded_from_its_text(code):
    reason = FailureReason(code, "ValueError; again" if "{text}" in code.value else "")
    assert FailureReason.decode(reason.encode()) == reason


@pytest.mark.parametrize("cell", [None, float("nan")])
def test_a_null_cell_has_no_notes_and_no_failure(cell):
    assert (decode_notes(cell), FailureReason.decode(cell)) == ([], None)
