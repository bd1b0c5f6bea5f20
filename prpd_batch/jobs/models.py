"""List a store's models, and move one to or from a file."""

from dataclasses import dataclass
from pathlib import Path

from prpd_batch.catalog import load_catalog, store_location
from prpd_batch.errors import UsageError
from prpd_batch.learn.kinds import STARTER_FILE
from prpd_batch.locations import Location
from prpd_batch.model.card import load_card
from prpd_batch.model.files import SUFFIX, ModelFile, load_model_file, read_model_file
from prpd_batch.model.scoring import Scorer
from prpd_batch.model.setups import SetupCheck, check_setups
from prpd_batch.store.models import (
    STARTER,
    current_model,
    model_ids,
    resolve_model,
)
from prpd_batch.store.patterns import require_same_preprocessing
from prpd_batch.store.repository import Store


@dataclass(frozen=True)
class ListedModel:
    id: str
    kind: str
    current: bool
    classes: list[str]
    simulated: bool
    created: str  # when it entered the store; empty for a starter that has not
    training_recordings: int
    setups: list[SetupCheck]


@dataclass(frozen=True)
class Models:
    current: str
    models: list[ListedModel]  # the starter, then the oldest first

    def summary(self) -> str:
        lines = []
        for model in self.models:
            origin = "simulated" if model.simulated else "measured"
            lines += [
                f"{model.id}{' (current)' if model.current else ''} {model.created[:10]}".rstrip(),
                f"  from {model.training_recordings:,} {origin} recordings of "
                + ", ".join(model.classes),
                *(f"  {check.setup} is {check.evidence()}" for check in model.setups),
            ]
        return "\n".join(lines)


@dataclass(frozen=True)
class ExportedModel:
    model: str
    file: str
    size_bytes: int

    def summary(self) -> str:
        return f"Wrote {self.model} to {self.file} ({self.size_bytes / 1e6:.1f} MB)."


@dataclass(frozen=True)
class ImportedModel:
    model: str
    added: bool  # false if the store had it
    current: str | None

    def summary(self) -> str:
        done = f"Imported {self.model}." if self.added else f"The store already has {self.model}."
        if self.current == self.model:
            return f"{done} It is the current model."
        return f"{done} To compare it with {self.current}: prpd-batch promote {self.model}"


def models(*, store: Location | None = None) -> Models:
    """The store's models and the starter, with the set-ups that each is checked on."""
    snapshot = Store(store_location(store)).read()
    cards = {STARTER: read_model_file(STARTER_FILE).card}
    stored = {model_id: load_card(snapshot, model_id) for model_id in model_ids(snapshot)}
    current = current_model(snapshot) or STARTER
    listed = [
        ListedModel(
            id=card.id,
            kind=card.kind,
            current=card.id == current,
            classes=list(card.classes),
            simulated=card.simulated,
            created=card.created,
            training_recordings=sum(card.training_recordings.values()),
            setups=check_setups(snapshot, card.id) if card.id in stored else [],
        )
        for card in (cards | stored).values()
    ]
    return Models(current, listed)


def export_model(model: str, file: Location, *, store: Location | None = None) -> ExportedModel:
    """Write the model of this id, or the newest of this kind. It names no asset, group or path."""
    path = Path(file)
    if path.suffix != SUFFIX:
        raise UsageError(f"A model file's name ends in {SUFFIX}, and {path.name} does not.")
    if model == STARTER:
        content = read_model_file(STARTER_FILE)
    else:
        snapshot = Store(store_location(store)).read()
        content = ModelFile.from_store(snapshot, resolve_model(snapshot, model))
    content.write(path)
    return ExportedModel(content.card.id, str(path), path.stat().st_size)


def import_model(file: Location, *, store: Location | None = None) -> ImportedModel:
    """Add a model file to the store. It becomes current if the store has only the starter."""
    content, _ = load_model_file(Path(file))
    opened = Store(store_location(store), create=True)
    before = opened.read()
    require_same_preprocessing(before, content.card.preprocessing, str(file))
    model_id = opened.write(f"Import {content.card.id}", content.add_to)
    Scorer(opened, load_catalog().media).replace_starter(model_id)
    return ImportedModel(model_id, model_id not in model_ids(before), current_model(opened.read()))
