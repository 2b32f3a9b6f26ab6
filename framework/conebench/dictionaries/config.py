"""The schema of the config sections `nmf` and `ensemble`, which the generic `Config` does not validate."""

import pydantic

from conebench.config.schema import Config, validate_values
from conebench.data.config import ConfigSection
from conebench.dictionaries.ensemble import EnsembleSettings
from conebench.numerics.nmf import Nmf

MAX_RANK = 4096
"""The memory of a Gram matrix grows with the square of the rank."""


class DictionaryConfig(ConfigSection):
    nmf: Nmf
    ensemble: EnsembleSettings

    @pydantic.field_validator("nmf")
    @classmethod
    def _check_rank(cls, nmf: Nmf) -> Nmf:
        if nmf.rank > MAX_RANK:
            raise ValueError(f"rank is limited to {MAX_RANK}, but is {nmf.rank}")
        return nmf


def parse_dictionary_config(config: Config) -> DictionaryConfig:
    return validate_values(DictionaryConfig, {"nmf": config.nmf, "ensemble": config.ensemble})


def validate_config(config: Config) -> Config:
    """Return `config` with both sections validated, and their values converted to the declared types."""
    return config.model_copy(update=parse_dictionary_config(config).model_dump())
