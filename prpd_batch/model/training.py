"""Fitting models on a training set, and saving each in the store as it is finished."""

import logging
import platform
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import partial
from importlib.metadata import version

import msgspec
import xxhash
from msgspec.structs import replace

from prpd_batch import __version__
from prpd_batch.engines.ray import Order, fit_on_ray
from prpd_batch.learn.kinds import default_design
from prpd_batch.learn.plan import Checkpoint, Event, Fitted, Plan
from prpd_batch.model.card import Card
from prpd_batch.model.training_set import TrainingSet
from prpd_batch.pd.inputs import PREPROCESSING
from prpd_batch.store import checkpoints
from prpd_batch.store.models import current_model, model_ids, save_model, set_current_model
from prpd_batch.store.repository import Store
from prpd_batch.store.snapshot import Snapshot
from prpd_batch.terminal import progress

log = logging.getLogger(__name__)

CHECKPOINT_EVERY_S = 30.0
_TICKS = 1000  # of the progress bar, for each model


def fit_models(
    store: Store,
    chosen: TrainingSet,
    kinds: Sequence[str],
    seed: int,
    effort: float,
    workers: int | None,
    address: str | None,
) -> tuple[dict[str, str], list[str]]:
    """The id of each kind's model, and those of them that the store already had."""
    designs = {kind: default_design(kind, chosen.any_origin_share) for kind in kinds}
    classes = chosen.split.classes
    plans = [Plan(kind, classes, seed, effort, CHECKPOINT_EVERY_S, designs[kind]) for kind in kinds]
    cards = {plan.kind: _card(plan, chosen, workers) for plan in plans}
    ids, known = {kind: card.id for kind, card in cards.items()}, model_ids(store.read())
    reused = [model_id for model_id in ids.values() if model_id in known]
    for model_id in reused:
        log.info("%s is already fitted on this data with these settings.", model_id)
    if unfitted := [plan for plan in plans if ids[plan.kind] not in known]:
        _fit(store, chosen, unfitted, cards, workers, address)
    checkpoints.delete_checkpoints(store, ids.values())
    return ids, reused


def planned_card(plan: Plan, patterns: int, *, data: str, simulated: bool) -> Card:
    """All that decides a model's weights, given the digest of its `data`. It has no id yet."""
    from prpd_batch.learn.fit import recipe_for  # torch, which a refused run does without

    return Card(
        id="",
        kind=plan.kind,
        classes=plan.classes,
        design=plan.design or default_design(plan.kind),
        preprocessing=PREPROCESSING,
        simulated=simulated,
        seed=plan.seed,
        recipe=asdict(recipe_for(plan, patterns)),
        data=data,
    )


def fitted_card(card: Card, fitted: Fitted) -> Card:
    versions = {"prpd-batch": __version__, "python": platform.python_version()}
    versions |= {name: version(name) for name in ("numpy", "torch")}
    return replace(
        card, curves=fitted.curves, device=fitted.device, workers=fitted.workers, versions=versions
    )


def _card(plan: Plan, chosen: TrainingSet, workers: int | None) -> Card:
    card = planned_card(plan, len(chosen.training), data=chosen.digest, simulated=chosen.simulated)
    digest = xxhash.xxh3_64_hexdigest(msgspec.json.encode([card, workers or 1, __version__]))
    return replace(
        card,
        id=f"{plan.kind}-{digest[:10]}",
        unvalidated=chosen.split.unvalidated,
        leaky_groups=chosen.split.leaky_groups,
        training_recordings=chosen.count("train"),
        validation_recordings=chosen.count("validation"),
    )


def _fit(
    store: Store,
    chosen: TrainingSet,
    plans: list[Plan],
    cards: Mapping[str, Card],
    workers: int | None,
    address: str | None,
) -> None:
    from prpd_batch.learn.fit import fit

    data = chosen.read()
    found = {p.kind: checkpoints.read_checkpoint(store, cards[p.kind].id) for p in plans}
    saved = {kind: state for kind, state in found.items() if state is not None}
    ticks = dict.fromkeys(found, 0)
    log.info("Fitting %s on %s patterns.", ", ".join(found), f"{len(data.training):,}")
    with progress("Training", _TICKS * len(plans)) as advance:

        def listen(event: Event) -> None:
            card = cards[event.kind]
            if isinstance(event, Checkpoint):
                checkpoints.write_checkpoint(store, card.id, event.state)
                return
            if isinstance(event, Fitted):
                store.write(f"Train {card.id}", partial(_save, card, event, chosen))
                resumed = ", from its checkpoint" if event.resumed else ""
                log.info("Fitted %s on %s%s.", card.id, event.device, resumed)
            reached = _TICKS if isinstance(event, Fitted) else int(event.done * _TICKS)
            advance(reached - ticks[event.kind])
            ticks[event.kind] = reached

        if workers is None and address is None:
            for plan in plans:
                listen(fit(plan, data, listen, saved.pop(plan.kind, None)))
        else:
            fit_on_ray(Order(plans, data, saved, workers, address), listen)


def _save(card: Card, fitted: Fitted, chosen: TrainingSet, snapshot: Snapshot) -> None:
    if card.id not in model_ids(snapshot):  # an overlapping run may have been first
        attrs = fitted_card(card, fitted).attrs()
        save_model(snapshot, card.id, attrs, fitted.weights, chosen.members)
    if current_model(snapshot) is None:
        set_current_model(snapshot, card.id)
