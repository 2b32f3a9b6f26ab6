"""The acoustic conditions of a mixture: a room, and a chain of degradations."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from conebench.audio.rooms import DRY_RESPONSE
from conebench.data.config import DataConfig
from conebench.data.rooms import Room
from conebench.errors import ConebenchError
from conebench.fingerprint import compute_digest, derive_seed
from conebench.numerics.arrays import Array
from conebench.plugin import Plugin, PluginSet
from conebench.provenance import DataSourceMetadata

NONE_LEVEL = "none"
REVERB_LEVEL = "reverb"
"""The label `degradation` of a trial in a room, if `rooms.crossed` is false."""

DegradationChain = tuple[Plugin, ...]
"""Degradations, in the order in which they are applied."""


@dataclass(frozen=True)
class Condition:
    labels: dict[str, str]
    name_suffixes: tuple[str, ...]
    """Part of a trial's name and seed. Empty for noise alone, so adding conditions changes no other trial."""
    response: Array | None
    chain: DegradationChain


@dataclass(frozen=True)
class ConditionGrid:
    chains: dict[str, DegradationChain]
    """By level of the label `degradation`."""
    has_separate_rooms: bool
    """Whether reverberation is one more level of `degradation`, instead of being crossed with every level."""

    @property
    def plugins(self) -> list[Plugin]:
        return list(dict.fromkeys(plugin for chain in self.chains.values() for plugin in chain))

    @property
    def noise_only_level(self) -> str | None:
        return next((level for level, chain in self.chains.items() if not chain), None)

    def list_conditions(self, identity: tuple[object, ...], rooms: Sequence[Room]) -> list[Condition]:
        """The conditions of one mixture in the given `rooms`. `identity` seeds the random choices."""
        levels: list[str | None] = [*self.chains] or [None]
        if not self.has_separate_rooms:
            room_options: list[Room | None] = [*rooms] or [None]
            return [
                self._build_condition(identity, room, level)
                for room, level in itertools.product(room_options, levels)
            ]
        # With this rendezvous hashing, adding a room changes only the mixtures that move into it.
        chosen_room = min(rooms, key=lambda room: derive_seed(*identity, room.name))
        dry_conditions = [self._build_condition(identity, None, level) for level in levels]
        return [*dry_conditions, self._build_condition(identity, chosen_room, REVERB_LEVEL)]

    def describe_degradations(self) -> DataSourceMetadata:
        return DataSourceMetadata(
            root=None,
            fingerprint=compute_digest(
                {level: list(map(str, chain)) for level, chain in self.chains.items()}
            ),
            plugins={
                plugin.name: f"{plugin.metadata.package} {plugin.metadata.version}" for plugin in self.plugins
            },
            summaries={
                level: " ".join(plugin.metadata.summary for plugin in chain) or "Noise alone."
                for level, chain in self.chains.items()
            },
        )

    def _build_condition(
        self, identity: tuple[object, ...], room: Room | None, level: str | None
    ) -> Condition:
        labels = {"room": NONE_LEVEL} if self.has_separate_rooms else {}
        name_suffixes, response = [], None
        if room:
            labels["room"] = room.name
            position = derive_seed(*identity, "position") % len(room.responses)
            if room.responses[position] is not DRY_RESPONSE:
                name_suffixes.append(room.name)
                response = room.responses[position]
        chain = self.chains.get(level or "", ())
        if level is not None:
            labels["degradation"] = level
            if chain:
                name_suffixes.append(level)
        return Condition(labels, tuple(name_suffixes), response, chain)


def build_condition_grid(config: DataConfig, plugins: PluginSet, rooms: Sequence[Room]) -> ConditionGrid:
    has_separate_rooms = bool(rooms) and not config.rooms.crossed
    degradations = config.degradations
    if has_separate_rooms and not degradations:
        degradations = {NONE_LEVEL: []}
    if has_separate_rooms and REVERB_LEVEL in degradations:
        raise ConebenchError(
            f"With rooms.crossed=false, the label {REVERB_LEVEL} is reserved. "
            f"Rename degradations.{REVERB_LEVEL}."
        )
    chains = {
        level: tuple(plugins.get("degradation", choice.name, choice.options) for choice in choices)
        for level, choices in degradations.items()
    }
    return ConditionGrid(chains, has_separate_rooms)
