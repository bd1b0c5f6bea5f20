"""What alarms rest on: a model, and the site's settings."""

from dataclasses import dataclass

import msgspec
import xxhash

from prpd_batch import __version__
from prpd_batch.alarms.settings import AlarmSettings
from prpd_batch.model.separation import can_separate
from prpd_batch.store.models import current_model, read_card, resolve_model
from prpd_batch.store.snapshot import Snapshot


@dataclass(frozen=True)
class Basis:
    settings: AlarmSettings
    model: str = ""  # empty if the store has none
    classes: tuple[str, ...] = ()
    model_simulated: bool = False
    withheld: bool = False  # from measured recordings, being simulated and not asked for by name
    separates: bool = False
    named: bool = False  # it takes --model to get these alarms

    @classmethod
    def of(cls, snapshot: Snapshot, settings: AlarmSettings, model: str | None) -> "Basis":
        if model is None and current_model(snapshot) is None:
            return cls(settings)
        card = read_card(snapshot, resolve_model(snapshot, model))
        simulated = bool(card["simulated"])
        withheld = simulated and model is None
        named = model is not None and (simulated or card["id"] != current_model(snapshot))
        classes = tuple(card["classes"])
        return cls(settings, card["id"], classes, simulated, withheld, can_separate(card), named)

    @property
    def digest(self) -> int:
        return xxhash.xxh3_64_intdigest(msgspec.json.encode([self, __version__], order="sorted"))

    def applies(self, simulated: bool) -> bool:
        """Whether the model's word counts for recordings of this origin."""
        return bool(self.model) and (simulated or not self.withheld)
