"""The config sections `nmf` and `ensemble`."""

import re
from dataclasses import asdict

import pytest
import yaml

from conebench.dictionaries.config import parse_dictionary_config
from conebench.dictionaries.ensemble import EnsembleSettings
from conebench.errors import ConebenchError
from conebench.numerics.nmf import Nmf
from tests.runs import ROOT, SMALL_OVERRIDES, compose_config, create_plan


@pytest.mark.parametrize(("section", "settings"), [("nmf", Nmf()), ("ensemble", EnsembleSettings())])
def test_the_config_defaults_equal_the_dataclass_defaults(section, settings):
    defaults = yaml.safe_load((ROOT / "conf/config.yaml").read_text())
    # The run's identity hashes this repr, so the order and the types must match too.
    assert repr(defaults[section]) == repr(asdict(settings))


def test_values_are_converted_to_the_declared_types():
    nmf = parse_dictionary_config(compose_config("nmf.iterations=1e3", "nmf.sparsity=1")).nmf
    assert (repr(nmf.iterations), repr(nmf.sparsity)) == ("1000", "1.0")


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("+nmf.rnk=3", "no config key nmf.rnk. Did you mean rank?"),
        ("nmf.rank=many", "nmf.rank cannot be 'many'"),
        ("nmf.rank=0", "rank must be at least 1"),
        ("nmf.rank=100000", "limited to 4096"),
        ("ensemble.clusters=1", "clusters must be"),
    ],
)
def test_an_invalid_value_is_rejected(override, message):
    with pytest.raises(ConebenchError, match=re.escape(message)):
        create_plan(*SMALL_OVERRIDES, override)
