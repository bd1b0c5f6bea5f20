"""Fit models on the store's labelled single-source recordings."""

import json
import logging
import platform
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from functools import partial
from importlib.metadata import version

import xxhash

from prpd_batch import __version__
from prpd_batch.catalog import store_location
from prpd_batch.engines.ray import Order, fit_on_ray
from prpd_batch.errors import UsageError
from prpd_batch.jobs.score import score_rows
from prpd_batch.learn.kinds import KINDS
from prpd_batch.learn.plan import Checkpoint, Event, Fitted, Plan
from prpd_batch.locations import Location
from prpd_batch.model.accuracy import held_out, record_accuracy
from prpd_batch.model.training_set import TrainingSet, choose_training_set
from prpd_batch.pd.accuracy import Accuracy
from prpd_batch.pd.inputs import PREPROCESSING
from prpd_batch.progress import progress
from prpd_batch.reporting.tables import comparison
from prpd_batch.store import checkpoints
from prpd_batch.store.models import Card, current_model, model_ids, save_model, set_current_model
from prpd_batch.store.patterns import require_same_preprocessing
from prpd_batch.store.repository import Store
from prpd_batch.store.snapshot import Snapshot

log = logging.getLogger(__name__)

MAX_EFFORT, MAX_WORKERS, MAX_SEED = 1000, 1024, 2**32 - 1
CHECKPOINT_EVERY_S = 30.0
_TICKS = 1000  # of the progress bar, for each model


@dataclass(frozen=True)
class Training:
    models: dict[str, str]  # the id of each kind
    reused: list[str]  # ids that an earlier run had already fitted
    current: str | None
    training_recordings: dict[str, int]  # by class
    validation_recordings: dict[str, int]
    unvalidated: list[str]
    leaky_groups: list[str]
    simulated: bool
    accuracy: list[Accuracy]

    def summary(self) -> str:
        origin = "simulated" if self.simulated else "measured"
        lines = [
            f"Fitted on {sum(self.training_recordings.values()):,} {origin} recordings, "
            f"validated on {sum(self.validation_recordings.values()):,}. "
            f"Classes: {', '.join(self.training_recordings)}."
        ]
        if self.unvalidated:
            lines.append(f"Unvalidated, with no group to spare: {', '.join(self.unvalidated)}.")
        if self.leaky_groups:
            lines.append(f"Leaky split: {len(self.leaky_groups)} group(s) also hold test data.")
        lines += ["", comparison(self.accuracy), "", f"The current model is {self.current}."]
        if self.current not in self.models.values():
            best = next(iter(self.models.values()))
            lines.append(f"To compare and replace it: prpd-batch promote {best}")
        return "\n".join(lines)


def train(
    models: str | Iterable[str] = (),
    *,
    workers: int | None = None,
    address: str | None = None,
    seed: int = 0,
    effort: float = 1.0,
    store: Location | None = None,
) -> Training:
    """Fit these kinds of model (by default all), and score the held-out recordings with each.

    With `workers` or `address` the loop runs under Ray Train. `effort` scales its number of steps.
    A model that the store already has, from the same data and settings, is not fitted again.
    """
    kinds = _kinds([models] if isinstance(models, str) else list(models))
    _check_settings(workers, seed, effort)
    opened = Store(store_location(store))
    snapshot = opened.read()
    require_same_preprocessing(snapshot)
    chosen = choose_training_set(snapshot)

    plans = [Plan(kind, chosen.split.classes, seed, effort, CHECKPOINT_EVERY_S) for kind in kinds]
    cards = {plan.kind: _card(plan, chosen, workers) for plan in plans}
    ids = {kind: str(card["id"]) for kind, card in cards.items()}
    known = model_ids(snapshot)
    reused = [model_id for model_id in ids.values() if model_id in known]
    for model_id in reused:
        log.info("%s is already fitted on this data with these settings.", model_id)
    if unfitted := [plan for plan in plans if ids[plan.kind] not in known]:
        _fit(opened, chosen, unfitted, cards, workers, address)
    checkpoints.clear_checkpoints(opened)

    for model_id in ids.values():
        score_rows(opened, model_id, held_out(opened.read(), model_id).index.to_numpy())
    return Training(
        models=ids,
        reused=reused,
        current=current_model(opened.read()),
        training_recordings=chosen.count("train"),
        validation_recordings=chosen.count("validation"),
        unvalidated=list(chosen.split.unvalidated),
        leaky_groups=list(chosen.split.leaky_groups),
        simulated=chosen.simulated,
        accuracy=record_accuracy(opened, ids.values()),
    )


def _kinds(asked: list[str]) -> list[str]:
    """Best first, so that the first model to be saved is the right one to make current."""
    for name in asked:
        if name not in KINDS:
            raise UsageError(f"There is no kind of model {name!r}. Choose from {', '.join(KINDS)}.")
    return [kind for kind in KINDS if kind in asked or not asked]


def _check_settings(workers: int | None, seed: int, effort: float) -> None:
    if workers is not None and not 1 <= workers <= MAX_WORKERS:
        raise UsageError(f"--workers must be from 1 to {MAX_WORKERS}, not {workers}.")
    if not 0 <= seed <= MAX_SEED:
        raise UsageError(f"--seed must be from 0 to {MAX_SEED}, not {seed}.")
    if not 0 < effort <= MAX_EFFORT:
        raise UsageError(f"--effort must be above 0 and at most {MAX_EFFORT}, not {effort}.")


def _card(plan: Plan, chosen: TrainingSet, workers: int | None) -> Card:
    """All that is known of a model before it is fitted. Its id digests what decides its weights."""
    from prpd_batch.learn.fit import recipe_for  # torch, which a refused run does without

    defining = {
        "kind": plan.kind,
        "classes": list(plan.classes),
        "preprocessing": PREPROCESSING,
        "seed": plan.seed,
        "recipe": asdict(recipe_for(plan, len(chosen.training))),
        "data": chosen.digest,
        "simulated": chosen.simulated,
    }
    digest = xxhash.xxh3_64_hexdigest(json.dumps([defining, workers or 1, __version__]).encode())
    versions = {name: version(name) for name in ("numpy", "torch")}
    return defining | {
        "id": f"{plan.kind}-{digest[:10]}",
        "unvalidated": list(chosen.split.unvalidated),
        "leaky_groups": list(chosen.split.leaky_groups),
        "training_recordings": chosen.count("train"),
        "validation_recordings": chosen.count("validation"),
        "versions": {"prpd-batch": __version__, "python": platform.python_version(), **versions},
    }


def _fit(
    store: Store,
    chosen: TrainingSet,
    plans: list[Plan],
    cards: dict[str, Card],
    workers: int | None,
    address: str | None,
) -> None:
    """Fit the plans, saving each model as soon as it is finished."""
    from prpd_batch.learn.fit import fit

    data = chosen.read()
    found = {p.kind: checkpoints.read_checkpoint(store, cards[p.kind]["id"]) for p in plans}
    saved = {kind: state for kind, state in found.items() if state is not None}
    ticks = dict.fromkeys(found, 0)
    log.info("Fitting %s on %s patterns.", ", ".join(found), f"{len(data.training):,}")
    with progress("Training", _TICKS * len(plans)) as advance:

        def listen(event: Event) -> None:
            card = cards[event.kind]
            if isinstance(event, Checkpoint):
                checkpoints.write_checkpoint(store, card["id"], event.state)
                return
            if isinstance(event, Fitted):
                store.write(f"Train {card['id']}", partial(_save, card, event, chosen))
                resumed = ", from its checkpoint" if event.resumed else ""
                log.info("Fitted %s on %s%s.", card["id"], event.device, resumed)
            reached = _TICKS if isinstance(event, Fitted) else int(event.done * _TICKS)
            advance(reached - ticks[event.kind])
            ticks[event.kind] = reached

        if workers is None and address is None:
            for plan in plans:
                listen(fit(plan, data, listen, saved.pop(plan.kind, None)))
        else:
            fit_on_ray(Order(plans, data, saved, workers, address), listen)


def _save(card: Card, fitted: Fitted, chosen: TrainingSet, snapshot: Snapshot) -> None:
    if card["id"] in model_ids(snapshot):  # an overlapping run was first
        return
    outcome = {"curves": fitted.curves, "device": fitted.device, "workers": fitted.workers}
    save_model(snapshot, card["id"], card | outcome, fitted.weights, chosen.members)
    if current_model(snapshot) is None:
        set_current_model(snapshot, card["id"])
