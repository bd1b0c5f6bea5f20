"""A model's accuracy on the labelled recordings that it was not fitted on."""

from collections.abc import Iterable

import msgspec
import numpy as np
import pandas

from prpd_batch.model.card import load_card
from prpd_batch.pd import metrics
from prpd_batch.pd.accuracy import SUBSETS, Accuracy, Coverage, ScaleScores, Subset
from prpd_batch.pd.labels import NO_PD, sources_in
from prpd_batch.pd.verdict import STATUSES
from prpd_batch.store.diagnoses import (
    answers,
    count_standings,
    diagnosis_tables,
    read_diagnoses,
    read_pattern_diagnoses,
)
from prpd_batch.store.models import read_split, rows_in_split
from prpd_batch.store.patterns import PATTERNS, pattern_rows
from prpd_batch.store.recordings import RECORDINGS, census, read_own_labels
from prpd_batch.store.reports import write_reports
from prpd_batch.store.repository import Store
from prpd_batch.store.snapshot import Snapshot
from prpd_batch.store.summaries import remembered, summarised


def record_accuracy(store: Store, model_ids: Iterable[str]) -> list[Accuracy]:
    """Measure each model on what it has scored, and write the tables to `reports/<model id>`."""
    chosen = list(model_ids)

    def change(snapshot: Snapshot) -> list[Accuracy]:
        accuracies = [measure_accuracy(snapshot, model_id) for model_id in chosen]
        write_reports(snapshot, accuracies)
        return accuracies

    return store.write("Report accuracy", change)


def held_out(snapshot: Snapshot, model_id: str) -> pandas.DataFrame:
    """The recordings with a label of their own that the model was not fitted on, with `subset`."""
    columns = ["hash", "labels", "group", "origin", "unit"]
    labelled = RECORDINGS.read(snapshot, columns, read_own_labels(snapshot).index)
    split = read_split(snapshot, model_id)
    # By content, so that a file which was moved, regrouped or ingested again is still known.
    today = RECORDINGS.read(snapshot, ["hash", "group"], rows_in_split(snapshot, model_id))
    members = pandas.concat([split, today.merge(split[["hash", "role"]], on="hash")])

    def shares(column: str, role: str) -> "pandas.Series[bool]":
        return labelled[column].isin(set(members[column][members["role"] == role]) - {""})

    subset = np.select(
        [shares("hash", "validation"), shares("group", "train"), shares("group", "validation")],
        ["validation", "fitted_group", "validation"],
        "test",
    )
    return labelled.assign(subset=subset)[~shares("hash", "train")]


def judged(
    snapshot: Snapshot, model_id: str, among: "pandas.Series[str] | None" = None
) -> pandas.DataFrame:
    """The held-out recordings that are scored, with their diagnoses.

    `named` is the model's set of sources, and `none` if the status is healthy.
    `among` narrows them to the rows in its index, and gives the subset that each counts in.
    """
    rows = held_out(snapshot, model_id)
    if among is not None:
        rows = rows.drop(columns="subset").join(among.rename("subset"), how="inner")
    said = read_diagnoses(snapshot, model_id, rows.index)
    return rows.join(said.assign(named=answers(said)).drop(columns="labels"), how="inner")


def measure_accuracy(
    snapshot: Snapshot, model_id: str, among: "pandas.Series[str] | None" = None
) -> Accuracy:
    """Accuracy on the recordings that `judged` gives."""
    if among is None:
        [kept] = remembered(
            snapshot,
            f"accuracy_{model_id}",
            [_made_from(snapshot, model_id)],
            lambda _: msgspec.to_builtins(_subsets(snapshot, model_id, None)),
        )
        subsets = msgspec.convert(kept, dict[str, Subset])
    else:
        subsets = _subsets(snapshot, model_id, among)
    standings = count_standings(snapshot, model_id)
    rows, statuses = standings["rows"], standings.groupby("status")["rows"].sum()
    return Accuracy(
        model=model_id,
        fitted_on="simulated" if load_card(snapshot, model_id).simulated else "measured",
        coverage=Coverage(
            recordings=int(rows.sum()),
            labelled=int(rows[standings["truth"] != ""].sum()),
            scored=int(rows[standings["status"] != ""].sum()),
            by_status={status: int(statuses.get(status, 0)) for status in STATUSES},
            origin=_origin(census(snapshot).query("state == 'stored'")),
        ),
        subsets=subsets,
    )


def _made_from(snapshot: Snapshot, model_id: str) -> str:
    """A digest of all that accuracy rests on. Recordings with no label do not change it."""
    card, members = load_card(snapshot, model_id), rows_in_split(snapshot, model_id)
    diagnoses = diagnosis_tables(model_id, card.classes)[0]

    def digest(chunk: range) -> pandas.DataFrame:
        own = members[(members >= chunk.start) & (members < chunk.stop)]
        labelled = read_own_labels(snapshot, chunk)
        rows = np.union1d(labelled.index, own)
        about = RECORDINGS.read(snapshot, ["hash", "group", "origin", "unit", "state"], rows)
        about = about.join([labelled.rename("truth"), diagnoses.read(snapshot, rows=rows)])
        return pandas.DataFrame({"sum": [pandas.util.hash_pandas_object(about).sum()]})

    tables, dtypes = [RECORDINGS, diagnoses], {"sum": "uint64"}
    sums = summarised(snapshot, f"judged_{model_id}", tables, digest, dtypes, card.created)["sum"]
    return f"{card.created} {sums.sum()}"


def _subsets(
    snapshot: Snapshot, model_id: str, among: "pandas.Series[str] | None"
) -> dict[str, Subset]:
    card, rows = load_card(snapshot, model_id), judged(snapshot, model_id, among)
    # A source that the model never learnt is a class that it always misses.
    sources = {name for text in rows["labels"].unique() for name in sources_in(text)}
    classes = [*sorted(sources.union(card.classes) - {NO_PD}), NO_PD]
    return {
        name: _subset(snapshot, model_id, members, classes)
        for name in SUBSETS
        if len(members := rows[rows["subset"] == name])
    }


def _origin(recordings: pandas.DataFrame) -> str:
    return " and ".join(sorted(recordings["origin"].unique()))


def _subset(
    snapshot: Snapshot, model_id: str, members: pandas.DataFrame, classes: list[str]
) -> Subset:
    truth = metrics.as_sets(members["labels"].tolist(), classes)
    named = metrics.as_sets(members["named"].tolist(), classes)
    probability = members.reindex(columns=[f"p_{name}" for name in classes], fill_value=0.0)
    return Subset(
        recordings=len(members),
        groups=members["group"].nunique(),
        origin=_origin(members),
        metrics=metrics.evaluate(truth, named, classes),
        defects_called_no_pd=metrics.share(named[~truth[:, -1], -1]),
        calibration=metrics.calibration(truth, probability.to_numpy()),
        by_scale=_by_scale(snapshot, model_id, members, classes),
    )


def _by_scale(
    snapshot: Snapshot, model_id: str, members: pandas.DataFrame, classes: list[str]
) -> list[ScaleScores]:
    rows = pattern_rows(snapshot, members.index)
    patterns = PATTERNS.read(snapshot, ["recording", "charge_scale"], rows)
    patterns = patterns.join(members[["labels", "unit"]], on="recording")
    truth = metrics.as_sets(patterns["labels"].tolist(), classes)
    named = np.zeros_like(truth)
    known = [classes.index(name) for name in load_card(snapshot, model_id).classes]
    named[:, known] = read_pattern_diagnoses(snapshot, model_id, rows)[1]
    # A pattern has no status, so a healthy one is right if no source is named in it.
    exact, mixed = metrics.is_exact(truth[:, :-1], named[:, :-1]), metrics.is_mixture(truth)

    units, scales = patterns["unit"].to_numpy(str), patterns["charge_scale"].to_numpy()
    scores = []
    for unit, scale in sorted(set(zip(units.tolist(), scales.tolist(), strict=True))):
        here = (units == unit) & (scales == scale)
        single, mixtures = (metrics.share(exact[here & part]) for part in (~mixed, mixed))
        scores.append(ScaleScores(scale, unit, single, mixtures))
    return scores
