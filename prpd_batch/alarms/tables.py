"""The `alarms` table, and under it the notes that spare a night from reading the whole store."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import msgspec
import numpy as np
import pandas
from numpy.typing import ArrayLike, NDArray

from prpd_batch.alarms.history import VERDICTS, moment
from prpd_batch.alarms.records import LEVELS, STATES, Alarm
from prpd_batch.store.snapshot import Snapshot
from prpd_batch.store.table import DERIVED, TEXT, TIME, Column, TableSchema

ALARMS = TableSchema(
    "alarms",
    "alarm",
    {
        "id": Column(TEXT, "name by which to acknowledge it"),
        "state": Column(STATES, "an acknowledged alarm opens again if it worsens"),
        "level": Column(tuple(LEVELS), "band of risk"),
        "risk": Column("int16", "0 to 100, from the kind of defect and its trend"),
        "asset": Column(TEXT, "asset"),
        "channel": Column(TEXT, "channel"),
        "also_on": Column(TEXT, "sibling channels with the same pulses or the same fault"),
        "source": Column(TEXT, "a class, unknown, or a fault of the measurement"),
        "rules": Column(TEXT, "the rules that it meets, as a+b"),
        "reason": Column(TEXT, "the same in words"),
        "next_step": Column(TEXT, "what to do about it"),
        "magnitude": Column("float64", "the source's magnitude of late", "{unit}"),
        "unit": Column(TEXT, "C, V or a.u."),
        "rate_hz": Column("float64", "the source's pulses a second of late", "1/s"),
        "first_seen": Column(TIME, "time of first_recording"),
        "last_seen": Column(TIME, "time of recording"),
        "first_recording": Column("int64", "row of the first recording that shows it"),
        "recording": Column("int64", "row of the latest recording that shows it"),
        "raised": Column(TIME, "when it was raised"),
        "changed": Column(TIME, "when it was last raised, worsened or closed"),
        "news": Column(TEXT, "the rules behind that change"),
        "reported": Column("bool", "whether a report has told of that change"),
        "model": Column(TEXT, "the model whose diagnoses it rests on"),
        "simulated": Column("bool", "whether its recordings or that model are simulated"),
        "near": Column(TEXT, "rules that it meets, or would with half the margin"),
        "known_rules": Column(TEXT, "rules that are no longer news"),
        "known_magnitude": Column("float64", "when last announced or acknowledged", "{unit}"),
        "known_rate_hz": Column("float64", "when last announced or acknowledged", "1/s"),
    },
)
BOOKKEEPING = ("reported", "near", "known_rules", "known_magnitude", "known_rate_hz")
_LISTS = ("rules", "news", "near", "known_rules")

# Text is slow to read by the million, so the notes hold each name once and refer to it by row.
STRINGS = TableSchema("alarms/words", "word", {"text": Column(TEXT, "a name or a set of labels")})
EVIDENCE = TableSchema(
    "alarms/evidence",
    "noted_recording",
    {
        "stamp": Column("uint64", "digest of all that the row was made from; 0 if not stored"),
        "asset": Column("int32", "row in words"),
        "channel": Column("int32", "row in words"),
        "labels": Column("int32", "row in words: the engineer's labels, else the model's"),
        "verdict": Column(VERDICTS, "status, after the engineer's labels"),
        "suggested": Column("int32", "row in words: the labels of a model that is not checked"),
        "setup": Column("int32", "row in words: the set-up that the manifest names"),
        "dated": Column("bool", "whether its time is better than an mtime"),
        "certain": Column("bool", "whether the labels need no second recording"),
        "clipped": Column("bool", "whether too many pulses are clipped"),
        "simulated": Column("bool", "whether the recording is simulated"),
    },
)
SEPARATED = TableSchema(
    "alarms/separated",
    "separated_source",
    {
        "recording": Column("int64", "row in recordings"),
        "model": Column("int32", "row in words; the empty one for all that is not noise"),
        "labels": Column("int32", "row in words: the sources that its pulses were divided among"),
        "source": Column("int32", "row in words"),
        "magnitude": Column("float32", "exceeded by 5% of the source's pulses", "{unit}"),
        "rate_hz": Column("float32", "the source's pulses a second", "1/s"),
    },
)
CONDITIONS = TableSchema(
    f"{DERIVED}/conditions",
    "asset_word",
    {
        "condition": Column(TEXT, "JSON: the sources and faults of the asset in this row of words"),
        "outline": Column(TEXT, "JSON: what the fleet needs of it"),
        "memory": Column(TEXT, "JSON: what its next recordings are added to"),
    },
    small_chunks=True,
)
NOTED = TableSchema(
    f"{DERIVED}/noted",
    "noted_chunk",
    {"key": Column(TEXT, "what this chunk of the evidence was made from")},
    small_chunks=True,
)


def alarm_rows(snapshot: Snapshot, *states: str) -> pandas.Index:
    return pandas.Index(ALARMS.find(snapshot, "state", states))


def read_alarms(snapshot: Snapshot, rows: ArrayLike | None = None) -> dict[int, Alarm]:
    rows = np.arange(ALARMS.length(snapshot)) if rows is None else np.asarray(rows, np.int64)
    names = Alarm.__struct_fields__
    columns = [_cells(name, ALARMS.array(snapshot, name, rows)) for name in names]
    alarms = (Alarm(**dict(zip(names, cells, strict=True))) for cells in zip(*columns, strict=True))
    return dict(zip(rows.tolist(), alarms, strict=True))


def _cells(name: str, stored: NDArray[Any]) -> list[Any]:
    """A column as the field of `Alarm` holds it. Most values recur, and are made once."""
    kind = ALARMS.columns[name].dtype
    if kind == "float64":
        return np.where(np.isnan(stored), None, stored).tolist()  # type: ignore[call-overload, no-any-return]
    cells = stored.tolist()
    if isinstance(kind, tuple):
        return [kind[code] for code in cells]
    if kind == TIME:
        return list(map(cache(moment), cells))
    if name in _LISTS:
        return list(map(cache(lambda text: tuple(filter(None, text.split("+")))), cells))
    return cells  # type: ignore[no-any-return]


def as_table(alarms: Mapping[int, Alarm]) -> pandas.DataFrame:
    """In order of row, with the columns of `ALARMS`."""
    rows = sorted(alarms)
    cells = [msgspec.structs.asdict(alarms[row]) for row in rows]
    columns = {}
    for name, column in ALARMS.columns.items():
        values = [cell[name] for cell in cells]
        if name in _LISTS:
            values = ["+".join(rules) for rules in values]
        elif column.dtype == TIME:
            values = [time.replace(tzinfo=None) for time in values]
        columns[name] = column.decode(column.encode(values))
    return pandas.DataFrame(columns, index=rows)


def write_alarms(snapshot: Snapshot, alarms: Mapping[int, Alarm]) -> None:
    ALARMS.write(snapshot, sorted(alarms), as_table(alarms))
