"""A model's card: with its weights, all that its answers depend on. Reading one needs no torch."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import msgspec

from prpd_batch.errors import PrpdError
from prpd_batch.learn.kinds import Design, SuperposedDesign, default_design

if TYPE_CHECKING:
    from prpd_batch.store.snapshot import Snapshot

# Raise it when the same card and weights would give other answers to an older program.
CARD_VERSION = 3
# What a card of version 1 may leave unsaid.
_FIRST_PREPROCESSING = "binary-100x100-1,log-160x64-1"


class Card(msgspec.Struct, frozen=True, kw_only=True):
    """The attributes of `models/<id>`."""

    card_version: int = CARD_VERSION
    id: str
    kind: str
    classes: tuple[str, ...]  # the sources in sorted order, then `none`
    design: Design
    preprocessing: str  # how its input images are made
    simulated: bool  # whether any of what it learnt from was

    # How it was fitted.
    created: str = ""
    seed: int = 0
    recipe: dict[str, int | float | None] = {}
    data: str = ""  # a digest of the training set
    training_recordings: dict[str, int] = {}  # by class
    validation_recordings: dict[str, int] = {}
    unvalidated: tuple[str, ...] = ()
    leaky_groups: tuple[str, ...] = ()
    curves: list[dict[str, Any]] = []
    device: str = ""
    workers: int = 1
    versions: dict[str, str] = {}

    @property
    def sources(self) -> tuple[str, ...]:
        return self.classes[:-1]

    @property
    def separates(self) -> bool:
        return isinstance(self.design, SuperposedDesign)

    def attrs(self) -> dict[str, Any]:
        return msgspec.json.decode(msgspec.json.encode(self), type=dict[str, Any])


def load_card(snapshot: "Snapshot", model_id: str) -> Card:
    from prpd_batch.store.models import read_card  # `diagnose` may have no store to pay for

    return parse_card(read_card(snapshot, model_id), f"The model {model_id}")


def parse_card(attrs: Mapping[str, Any], what: str) -> Card:
    """`what` names the model in a refusal."""
    version = attrs.get("card_version", 1)
    if isinstance(version, int) and version > CARD_VERSION:
        raise PrpdError(
            f"{what} is from a newer prpd-batch: its card has version {version}, and this "
            f"program reads up to {CARD_VERSION}. Upgrade prpd-batch."
        )
    if version == 1:
        design = msgspec.to_builtins(type(default_design(str(attrs.get("kind"))))())
        attrs = {"design": design, "preprocessing": _FIRST_PREPROCESSING, **attrs}
    try:
        return msgspec.convert(attrs, Card)
    except msgspec.ValidationError as error:
        raise PrpdError(f"{what} has a damaged card: {error}.") from None
