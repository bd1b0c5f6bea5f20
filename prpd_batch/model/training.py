"""Fitting models on a training set, and saving each in the store as it is finished."""

import logging
import platform
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from functools import cache, lru_cache, partial
from importlib.metadata import version
from typing import NamedTuple

import msgspec
import xxhash
from msgspec.structs import replace

from prpd_batch import __version__
from prpd_batch.engines.ray import Workers, ray_workers
from prpd_batch.learn.kinds import default_design
from prpd_batch.learn.plan import Advance, Event, Fitted, Plan, Task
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


type Use = Callable[[Card, Fitted], object]


class Trial(NamedTuple):
    """A further training set. Its models are handed to `use`, and are not kept."""

    chosen: TrainingSet
    use: Use


@dataclass
class _Wanted:
    plan: Plan
    card: Card
    data: int  # the position of its training set
    uses: list[Use] = field(default_factory=list)


def fit_models(
    store: Store,
    chosen: TrainingSet,
    kinds: Sequence[str],
    seed: int,
    effort: float,
    workers: int | None,
    address: str | None,
    trials: Sequence[Trial] = (),
) -> tuple[dict[str, str], list[str]]:
    """The id of each kind's model, and those of them that the store already had."""

    def keep(card: Card, fitted: Fitted) -> None:
        store.write(f"Train {card.id}", partial(_save, card, fitted, chosen))
        resumed = ", from its checkpoint" if fitted.resumed else ""
        log.info("Fitted %s on %s%s.", card.id, fitted.device, resumed)

    known, ids = model_ids(store.read()), dict[str, str]()
    sets, wanted = [Trial(chosen, keep), *trials], dict[str, _Wanted]()
    with ExitStack() as stack:
        ray = cache(lambda: stack.enter_context(ray_workers(workers, address)))
        count = workers or (ray().count if address else 1)
        # The kinds come longest first, which is the order that keeps workers evenly busy.
        for kind in kinds:
            for position, (one, use) in enumerate(sets):
                design = default_design(kind, one.any_origin_share)
                plan = Plan(kind, one.split.classes, seed, effort, CHECKPOINT_EVERY_S, design)
                card = _card(plan, one, count)
                ids.setdefault(kind, card.id)
                if use is keep and card.id in known:
                    log.info("%s is already fitted on this data with these settings.", card.id)
                else:
                    wanted.setdefault(card.id, _Wanted(plan, card, position)).uses.append(use)
        if wanted:
            run = _Run(store, [one.chosen for one in sets], list(wanted.values()))
            run.fit(ray() if workers or address else None)
    checkpoints.delete_checkpoints(store, {*ids.values(), *wanted})
    return ids, [model_id for model_id in ids.values() if model_id in known]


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
        card, curves=fitted.curves, recipe=fitted.recipe, device=fitted.device, versions=versions
    )


def _card(plan: Plan, chosen: TrainingSet, workers: int) -> Card:
    card = planned_card(plan, len(chosen.training), data=chosen.digest, simulated=chosen.simulated)
    digest = xxhash.xxh3_64_hexdigest(msgspec.json.encode([card, workers, __version__]))
    return replace(
        card,
        id=f"{plan.kind}-{digest[:10]}",
        workers=workers,
        unvalidated=chosen.split.unvalidated,
        leaky_groups=chosen.split.leaky_groups,
        training_recordings=chosen.count("train"),
        validation_recordings=chosen.count("validation"),
    )


class _Run:
    """The networks of the wanted models, from their tasks until each model is put to its uses."""

    def __init__(self, store: Store, sets: list[TrainingSet], wanted: list[_Wanted]) -> None:
        from prpd_batch.learn.fit import count_networks

        self._store, self._sets = store, sets
        self._read = lru_cache(1)(lambda position: sets[position].read())
        self._tasks = {
            one.card.id: [f"{one.card.id}/{n}" for n in range(count_networks(one.plan))]
            for one in wanted
        }
        self._owners = {name: one for one in wanted for name in self._tasks[one.card.id]}
        self._finished: dict[str, bytes] = {}

    def fit(self, ray: Workers | None) -> None:
        from prpd_batch.learn.fit import fit_network, recipe_for
        from prpd_batch.learn.hardware import best_device
        from prpd_batch.learn.sharing import WorkerContext, share_out

        kinds = dict.fromkeys(one.plan.kind for one in self._owners.values())
        log.info("Fitting %s on %s patterns.", ", ".join(kinds), f"{len(self._sets[0].training):,}")
        ticks = dict.fromkeys(self._owners, 0)
        with progress("Training", _TICKS * len(self._tasks)) as advance:

            def listen(event: Event) -> None:
                if isinstance(event, Advance):
                    done = event.done
                else:
                    checkpoints.write_checkpoint(self._store, event.task, event.state)
                    if not event.final:
                        return
                    self._finish(event.task, event.state)
                    done = 1
                reached = int(done * _TICKS / len(self._tasks[self._owners[event.task].card.id]))
                advance(reached - ticks[event.task])
                ticks[event.task] = reached

            if ray is None:
                alone = WorkerContext(best_device())
                for task in map(self._task, self._owners):
                    listen(fit_network(task, self._read(task.data), listen, alone))
                return
            recipes = {
                name: recipe_for(one.plan, len(self._sets[one.data].training))
                for name, one in self._owners.items()
            }
            teams = share_out(recipes, ray.count)
            tasks = [self._task(name, teams.get(name, ())) for name in self._owners]
            ray.fit(tasks, map(self._read, range(len(self._sets))), listen)

    def _task(self, name: str, ranks: tuple[int, ...] = ()) -> Task:
        one, saved = self._owners[name], checkpoints.read_checkpoint(self._store, name)
        return Task(name, one.plan, self._tasks[one.card.id].index(name), one.data, saved, ranks)

    def _finish(self, name: str, state: bytes) -> None:
        from prpd_batch.learn.fit import assemble
        from prpd_batch.learn.hardware import best_device

        one, self._finished[name] = self._owners[name], state
        if all(task in self._finished for task in self._tasks[one.card.id]):
            states = [self._finished.pop(task) for task in self._tasks[one.card.id]]
            fitted = assemble(one.plan, self._read(one.data), states, best_device())
            for use in one.uses:
                use(one.card, fitted)


def _save(card: Card, fitted: Fitted, chosen: TrainingSet, snapshot: Snapshot) -> None:
    if card.id not in model_ids(snapshot):  # an overlapping run may have been first
        attrs = fitted_card(card, fitted).attrs()
        save_model(snapshot, card.id, attrs, fitted.weights, chosen.members)
    if current_model(snapshot) is None:
        set_current_model(snapshot, card.id)
