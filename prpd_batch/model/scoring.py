"""Bringing a model's stored diagnoses up to date."""

import logging
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pandas
import xxhash
from numpy.typing import ArrayLike, NDArray

from prpd_batch.engines.dask import Pool, open_pool, task
from prpd_batch.errors import Rejection, StoreBusyError
from prpd_batch.model.card import Card, load_card
from prpd_batch.model.loaded import DIAGNOSIS_COLUMNS, LoadedModel, Media, load_model, ruled_out
from prpd_batch.model.setups import SetupCheck, own_labels, survey_setups
from prpd_batch.pd import verdict
from prpd_batch.pd.inputs import Prediction
from prpd_batch.store.diagnoses import read_conditions, write_diagnoses
from prpd_batch.store.models import STARTER, current_model, set_current_model
from prpd_batch.store.patterns import pattern_rows, read_inputs, require_same_preprocessing
from prpd_batch.store.recordings import RECORDINGS
from prpd_batch.store.repository import Store
from prpd_batch.store.snapshot import Snapshot
from prpd_batch.terminal import progress

log = logging.getLogger(__name__)

BATCH_PATTERNS, BATCHES_PER_WORKER = 1024, 4


class Outcome(NamedTuple):
    statuses: "pandas.Series[str]"  # of the recordings that were diagnosed, by row
    failed: list[Rejection]  # left as they were, for the next run to try again
    setups: list[SetupCheck]


class _Diagnosed(NamedTuple):
    conditions: "pandas.Series[int]"  # by row
    verdicts: verdict.Verdicts
    patterns: NDArray[np.int64]
    prediction: Prediction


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
        statuses: dict[int, str] = {}
        failed: dict[int, Rejection] = {}
        with self.store.explained(), ExitStack() as stack:
            pool = cache(lambda: stack.enter_context(self._pool()))
            due, setups = self._due(snapshot, card, recordings)
            # Labelled recordings first, since agreement with them decides the others' status.
            telling = due[due.index.isin(own_labels(snapshot).index) & ~due["learnt"]]
            if len(telling):
                self._run(pool, card, telling, statuses, failed)
                due, setups = self._due(self.store.read(), card, recordings)
            self._run(pool, card, due[~due.index.isin(failed)], statuses, failed)
        return Outcome(pandas.Series(statuses, dtype="str"), list(failed.values()), setups)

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

    def _pool(self) -> AbstractContextManager[Pool]:
        # One thread here, since torch spreads each batch over the cores itself.
        return open_pool(self.workers, self.scheduler, threads=1)

    def _due(
        self, snapshot: Snapshot, card: Card, recordings: ArrayLike | None
    ) -> tuple[pandas.DataFrame, list[SetupCheck]]:
        """The rows whose `conditions` are not those of their diagnosis."""
        setups, checks = survey_setups(snapshot, card.id)
        if recordings is not None:
            setups = setups[setups.index.isin(np.asarray(recordings))]
        about = RECORDINGS.read(snapshot, ["medium", "phase_reference"]).loc[setups.index]
        which, media = pandas.factorize(about["medium"])
        rules = [(verdict.RULES_VERSION, ruled_out(card, self.media, medium)) for medium in media]
        digests = np.array([xxhash.xxh32_intdigest(repr(one).encode()) for one in rules], np.int64)
        checked = setups.isin([check.setup for check in checks if check.checked])
        rows = pandas.DataFrame(
            {
                "checked": checked,
                "learnt": setups.isin([check.setup for check in checks if check.learnt]),
                "conditions": digests[which] * 8
                + (about["phase_reference"] == "unknown") * 4
                + checked * 2
                + 1,
            }
        )
        return rows[rows["conditions"] != read_conditions(snapshot, card.id, rows.index)], checks

    def _run(
        self,
        pool: Callable[[], Pool],
        card: Card,
        due: pandas.DataFrame,
        statuses: dict[int, str],
        failed: dict[int, Rejection],
    ) -> None:
        if due.empty:
            return
        # By position in the store, so that a rerun has the same batches, and the same rounding.
        first = RECORDINGS.array(self.store.read(), "first_pattern", due.index)
        batches = [batch for _, batch in due.groupby(first // BATCH_PATTERNS)]

        def work(step: Sequence[pandas.DataFrame]) -> list[_Diagnosed]:
            diagnose = partial(_work, self.store.location, self.store.read(), card.id, self.media)
            results = pool().run([task(partial(diagnose, batch)) for batch in step])
            advance(sum(map(len, step)))
            for _, failures in results:
                failed.update(failures)
            return [part for parts, _ in results for part in parts]

        with progress("Scoring", len(due)) as advance:
            for done in filter(None, pool().rounds(batches, work, BATCHES_PER_WORKER)):
                self.store.write(f"Score with {card.id}", partial(_write, card.id, done))
                for part in done:
                    statuses.update(zip(part.conditions.index, part.verdicts.status, strict=True))


def _work(
    location: str, snapshot: Snapshot, model_id: str, media: Media, due: pandas.DataFrame
) -> tuple[list[_Diagnosed], dict[int, Rejection]]:
    """If the batch fails, each recording is tried alone, so that one costs no other."""
    Store.require_shared(location, snapshot)
    diagnose = partial(_diagnose, snapshot, load_model(snapshot, model_id), media)
    about = due.join(RECORDINGS.read(snapshot, DIAGNOSIS_COLUMNS, due.index))
    try:
        return [diagnose(about)], {}
    except Exception:
        log.debug("A batch failed.", exc_info=True)
    done, failed = [], {}
    for row, path, archive in RECORDINGS.read(
        snapshot, ["path", "archive"], due.index
    ).itertuples():
        try:
            done.append(diagnose(about.loc[[row]]))
        except Exception as error:
            failed[row] = Rejection(path, "not_diagnosed", str(error) or repr(error), archive)
    return done, failed


def _diagnose(
    snapshot: Snapshot, model: LoadedModel, media: Media, about: pandas.DataFrame
) -> _Diagnosed:
    patterns = pattern_rows(snapshot, about.index)
    # Whatever the model reads, the verdict looks for activity in the logarithmic image.
    inputs = read_inputs(snapshot, patterns, {*model.card.design.images, "log_counts"})
    verdicts, prediction = model.diagnose(inputs, about, media)
    return _Diagnosed(about["conditions"], verdicts, patterns, prediction)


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
