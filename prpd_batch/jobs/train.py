"""Fit models on the store's labelled single-source recordings."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

from prpd_batch.catalog import load_catalog, store_location
from prpd_batch.errors import UsageError
from prpd_batch.labels import settle
from prpd_batch.learn.kinds import KINDS
from prpd_batch.locations import Location
from prpd_batch.model.accuracy import held_out, record_accuracy
from prpd_batch.model.folds import Folds
from prpd_batch.model.scoring import Scorer
from prpd_batch.model.training import fit_models
from prpd_batch.model.training_set import choose_training_set
from prpd_batch.pd.accuracy import Accuracy, CrossValidation
from prpd_batch.reporting.tables import comparison, cross_validation_table
from prpd_batch.store.models import current_model
from prpd_batch.store.patterns import require_same_preprocessing
from prpd_batch.store.repository import Store

MAX_EFFORT, MAX_WORKERS, MAX_SEED, MAX_FOLDS = 1000, 1024, 2**32 - 1, 100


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
    cross_validation: CrossValidation | None = None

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
        lines += ["", comparison(self.accuracy), ""]
        if self.cross_validation:
            lines += [cross_validation_table(self.cross_validation), ""]
        lines.append(f"The current model is {self.current}.")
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
    folds: int | None = None,
    store: Location | None = None,
) -> Training:
    """Fit these kinds of model (by default all), and score the held-out recordings with each.

    With `workers` or `address` the loop runs under Ray Train. `effort` scales its number of steps.
    A model that the store already has, from the same data and settings, is not fitted again.
    `folds` also cross-validates each kind by group, with as many more fits, which are not kept.
    """
    kinds = _kinds([models] if isinstance(models, str) else list(models))
    _check_settings(workers, seed, effort, folds)
    opened = Store(store_location(store))
    scorer = Scorer(opened, load_catalog().media)
    require_same_preprocessing(opened.read())
    opened.write("Settle labels", partial(settle, rows=[]))  # a no-op, but in an older store
    chosen = choose_training_set(opened.read())
    crossed = Folds(opened.read(), folds, scorer.media) if folds else None
    trials = crossed.trials if crossed else []
    ids, reused = fit_models(opened, chosen, kinds, seed, effort, workers, address, trials)
    for model_id in ids.values():
        scorer.score(model_id, held_out(opened.read(), model_id).index)
    scorer.replace_starter(ids[kinds[0]])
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
        cross_validation=crossed.result(kinds) if crossed else None,
    )


def _kinds(asked: list[str]) -> list[str]:
    """Best first: that is the one to make current."""
    for name in asked:
        if name not in KINDS:
            raise UsageError(f"There is no kind of model {name!r}. Choose from {', '.join(KINDS)}.")
    return [kind for kind in KINDS if kind in asked or not asked]


def _check_settings(workers: int | None, seed: int, effort: float, folds: int | None) -> None:
    if folds is not None and not 2 <= folds <= MAX_FOLDS:
        raise UsageError(f"--folds must be from 2 to {MAX_FOLDS}, not {folds}.")
    if workers is not None and not 1 <= workers <= MAX_WORKERS:
        raise UsageError(f"--workers must be from 1 to {MAX_WORKERS}, not {workers}.")
    if not 0 <= seed <= MAX_SEED:
        raise UsageError(f"--seed must be from 0 to {MAX_SEED}, not {seed}.")
    if not 0 < effort <= MAX_EFFORT:
        raise UsageError(f"--effort must be above 0 and at most {MAX_EFFORT}, not {effort}.")
