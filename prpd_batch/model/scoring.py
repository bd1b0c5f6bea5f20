"""Bringing a model's stored diagnoses up to date."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from itertools import batched
from typing import NamedTuple

import numpy as np
import pandas
import xxhash
from numpy.typing import ArrayLike, NDArray

from prpd_batch.engines.dask import Pool, Task, open_pool, task
from prpd_batch.errors import Rejection, StoreBusyError
from prpd_batch.learn.superposed.graphs import runs_as_graphs
from prpd_batch.model.batches import diagnose_patterns
from prpd_batch.model.card import Card, load_card
from prpd_batch.model.loaded import DIAGNOSIS_COLUMNS, LoadedModel, load_model
from prpd_batch.model.media import Media, ruled_out
from prpd_batch.model.setups import SetupCheck, check_setups
from prpd_batch.model.stored import stored_patterns
from prpd_batch.pd import verdict
from prpd_batch.pd.inputs import Prediction
from prpd_batch.store.diagnoses import count_standings, read_standing, write_diagnoses
from prpd_batch.store.models import STARTER, current_model, set_current_model
from prpd_batch.store.patterns import (
    require_same_preprocessing,
)
from prpd_batch.store.recordings import RECORDINGS
from prpd_batch.store.repository import Store
from prpd_batch.store.snapshot import Snapshot
from prpd_batch.terminal import progress

log = logging.getLogger(__name__)

BATCH_PATTERNS, BATCHES_PER_WORKER = 1024, 4
_CHUNKS_KEPT = 4  # so that those of a night are read once


class Outcome(NamedTuple):
    statuses: "pandas.Series[str]"  # of the recordings that were diagnosed, by row
    failed: list[Rejection]  # left as they were, for the next run to try again
    setups: list[SetupCheck]


class _Due(NamedTuple):
    rows: NDArray[np.int64]
    checked: NDArray[np.bool_]
    conditions: NDArray[np.int64]


class _Diagnosed(NamedTuple):
    conditions: "pandas.Series[int]"  # by row
    verdicts: verdict.Verdicts
    patterns: NDArray[np.int64]
    prediction: Prediction


class _Stock:
    """How a model's diagnoses stand at one snapshot."""

    def __init__(self, snapshot: Snapshot, card: Card, media: Media) -> None:
        self.snapshot, self._card, self._media = snapshot, card, media
        self._read = partial(read_standing, snapshot, card.id)
        self._read_chunk = lru_cache(_CHUNKS_KEPT)(self._read)
        self._counts = count_standings(snapshot, card.id, self._read_chunk)
        self.setups = check_setups(snapshot, card.id, self._counts)

    def due(
        self, recordings: ArrayLike | None, *, only_telling: bool
    ) -> tuple[int, Iterator[pandas.DataFrame]]:
        """How many rows have other `conditions` than their diagnosis, and those, some at a time."""
        stale = partial(self._stale, only_telling=only_telling)
        if only_telling and not (self._counts["truth"] != "").any():
            return 0, iter([])
        if recordings is not None:
            return len(few := stale(self._read(np.unique(recordings)))), iter([few])
        counts = stale(self._counts)
        chunks = RECORDINGS.chunk_at(self.snapshot, counts["chunk"])
        return int(counts["rows"].sum()), (stale(self._read_chunk(rows)) for rows in chunks)

    def _stale(self, standings: pandas.DataFrame, *, only_telling: bool) -> pandas.DataFrame:
        which, media = pandas.factorize(standings["medium"])
        rules = [(verdict.RULES_VERSION, ruled_out(self._card, self._media, one)) for one in media]
        digests = np.array([xxhash.xxh32_intdigest(repr(r).encode()) for r in rules], np.int64)
        checked = standings["setup"].isin([check.setup for check in self.setups if check.checked])
        learnt = standings["setup"].isin([check.setup for check in self.setups if check.learnt])
        is_unknown = standings["phase_reference"] == "unknown"
        conditions = digests[which] * 8 + is_unknown * 4 + checked * 2 + 1
        is_wanted = ((standings["truth"] != "") & ~learnt) | (not only_telling)
        is_stale: pandas.Series[bool] = is_wanted & (conditions != standings["conditions"])
        return standings.assign(checked=checked, conditions=conditions)[is_stale]


@dataclass(frozen=True)
class Scorer:
    store: Store
    media: Media
    workers: int | None = None
    scheduler: str | None = None

    def score(self, model_id: str, recordings: ArrayLike | None = None) -> Outcome:
        """Diagnose those of `recordings` (by default all) whose diagnosis is missing or stale."""
        snapshot = self.store.read()
        card = load_card(snapshot, model_id)
        require_same_preprocessing(snapshot, card.preprocessing, card.id)
        statuses: list[pandas.Series[str]] = []
        failed: dict[int, Rejection] = {}
        with self.store.explained(), ExitStack() as stack:
            pool = cache(lambda: stack.enter_context(self._pool(card)))
            # Labelled recordings first, since agreement with them decides the others' status.
            for only_telling in (True, False):
                if only_telling or statuses:
                    stock = _Stock(self.store.read(), card, self.media)
                due = stock.due(recordings, only_telling=only_telling)
                self._run(pool, stock.snapshot, card, due, statuses, failed)
            if recordings is None and not statuses:
                self.store.write("Take stock", partial(check_setups, model_id=card.id))
        diagnosed = pandas.concat(statuses) if statuses else pandas.Series(dtype="str")
        return Outcome(
            diagnosed[~diagnosed.index.duplicated(keep="last")], list(failed.values()), stock.setups
        )

    def make_current(self, model_id: str, previous: str | None) -> Outcome:
        """Diagnose everything first, so that no report finds the fleet without diagnoses."""

        def switch(snapshot: Snapshot) -> None:
            if current_model(snapshot) not in (previous, model_id):
                raise StoreBusyError("Another model was promoted meanwhile. Run again.")
            set_current_model(snapshot, model_id)

        outcome = self.score(model_id)
        self.store.write(f"Promote {model_id}", switch)
        return outcome

    def replace_starter(self, model_id: str) -> None:
        """A store's first model of its own becomes current. Later ones wait for `promote`."""
        current = current_model(self.store.read())
        if current is None:  # nothing is diagnosed, so there is no report to upset
            self.store.write(f"Promote {model_id}", partial(set_current_model, model_id=model_id))
        elif current == STARTER != model_id:
            self.make_current(model_id, STARTER)

    def _pool(self, card: Card) -> AbstractContextManager[Pool]:
        # The network spreads over the cores itself. A second thread reads and weighs meanwhile.
        threads = 2 if runs_as_graphs(card.design) else 1
        return open_pool(self.workers, self.scheduler, threads=threads)

    def _run(
        self,
        pool: Callable[[], Pool],
        snapshot: Snapshot,
        card: Card,
        due: tuple[int, Iterable[pandas.DataFrame]],
        statuses: list["pandas.Series[str]"],
        failed: dict[int, Rejection],
    ) -> None:
        count, parts = due
        if not count:
            return
        location, skipped = self.store.location, list(failed)
        diagnose = partial(_work, location, snapshot, card.id, self.media)

        def tasks() -> Iterator[Task]:
            for part in filter(len, (part[~part.index.isin(skipped)] for part in parts)):
                # By position in the store, so that a rerun has the same batches and rounding.
                first = RECORDINGS.array(snapshot, "first_pattern", part.index)
                cuts = np.flatnonzero(np.diff(first // BATCH_PATTERNS)) + 1
                columns = part.index, part["checked"], part["conditions"]
                for batch in zip(*(np.split(c.to_numpy(), cuts) for c in columns), strict=True):
                    yield task(partial(diagnose, _Due(*batch)))

        with progress("Scoring", count) as advance:
            steps = batched(tasks(), pool().width * BATCHES_PER_WORKER)
            for done in pool().rounds(steps):
                write = [task(partial(_write_round, card.id), *done)]
                change = partial(pool().change, location, tasks=write)
                [(written, failures)] = self.store.write(f"Score with {card.id}", change)
                statuses += [written] * bool(len(written))
                failed.update(failures)
                advance(len(written) + len(failures))


def _write_round(
    model_id: str, snapshot: Snapshot, *results: tuple[list[_Diagnosed], dict[int, Rejection]]
) -> tuple["pandas.Series[str]", dict[int, Rejection]]:
    """Returns the statuses that were written, and the failures."""
    done = [part for parts, _ in results for part in parts]
    if done:
        _write(model_id, done, snapshot)
        check_setups(snapshot, model_id)  # so that later jobs find its counts made
    rows = np.concatenate([np.empty(0, np.int64), *(part.conditions.index for part in done)])
    words = pandas.Categorical([s for part in done for s in part.verdicts.status], verdict.STATUSES)
    return pandas.Series(words, rows), {k: v for _, failed in results for k, v in failed.items()}


def _work(
    location: str, snapshot: Snapshot, model_id: str, media: Media, due: _Due
) -> tuple[list[_Diagnosed], dict[int, Rejection]]:
    """If the batch fails, each recording is tried alone, so that one costs no other."""
    Store.require_shared(location, snapshot)
    diagnose = partial(_diagnose, snapshot, load_model(snapshot, model_id), media)
    about = RECORDINGS.read(snapshot, DIAGNOSIS_COLUMNS, due.rows)
    about = about.assign(checked=due.checked, conditions=due.conditions)
    try:
        return [diagnose(about)], {}
    except Exception:
        log.debug("A batch failed.", exc_info=True)
    done, failed = [], {}
    for row, path, archive in RECORDINGS.read(snapshot, ["path", "archive"], due.rows).itertuples():
        try:
            done.append(diagnose(about.loc[[row]]))
        except Exception as error:
            failed[row] = Rejection(path, "not_diagnosed", str(error) or repr(error), archive)
    return done, failed


def _diagnose(
    snapshot: Snapshot, model: LoadedModel, media: Media, about: pandas.DataFrame
) -> _Diagnosed:
    patterns = stored_patterns(snapshot, about.index)
    verdicts, prediction = diagnose_patterns(model, patterns, about, media)
    return _Diagnosed(about["conditions"], verdicts, patterns.numbers, prediction)


def _write(model_id: str, done: list[_Diagnosed], snapshot: Snapshot) -> None:
    conditions = pandas.concat([part.conditions for part in done])
    by_recording = {
        name: np.concatenate([getattr(part.verdicts, name) for part in done])
        for name in ("probability", "labels", "status", "reason")
    } | {"scored": np.full(len(conditions), time.time_ns()), "conditions": conditions.to_numpy()}
    by_pattern = {
        "pattern_probability": np.concatenate([part.prediction.probability for part in done]),
        "named": np.concatenate([part.prediction.named for part in done]),
    }
    rows, patterns = conditions.index.to_numpy(), np.concatenate([part.patterns for part in done])
    write_diagnoses(snapshot, model_id, (rows, by_recording), (patterns, by_pattern))
