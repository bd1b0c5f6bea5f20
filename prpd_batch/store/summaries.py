"""Results that are kept with a key of what they were made from, and made again when it changes.

With one for each chunk of a table, a question about all rows costs only the chunks that changed.
A snapshot that can be written keeps what it had to make. One that cannot gets the same answers.
"""

import json
from collections.abc import Callable, Sequence
from itertools import batched, zip_longest
from typing import Any

import pandas

from prpd_batch import __version__
from prpd_batch.store.snapshot import Snapshot
from prpd_batch.store.table import DERIVED, TEXT, UNSTAMPED, Column, TableSchema

_COLUMNS = {"key": Column(TEXT, "what it was made from"), "value": Column(TEXT, "JSON")}
_MOST_AT_HAND = 20_000
# Made by this process and perhaps not yet stored. No two stores share a stamp but for equal rows.
_at_hand: dict[tuple[str, str], str] = {}


def remembered(
    snapshot: Snapshot, name: str, keys: Sequence[str], make: Callable[[int], Any]
) -> list[Any]:
    """`make(n)` for each key, as it comes back from JSON. A key must hold a stamp or a digest."""
    table = TableSchema(f"{DERIVED}/{name}", "summary", _COLUMNS, small_chunks=True)
    keys, rows = [f"{__version__} {key}" for key in keys], range(len(keys))
    known, texts = (table.array(snapshot, column, rows) for column in _COLUMNS)
    stale = [n for n in rows if known[n] != keys[n]]
    if len(_at_hand) > _MOST_AT_HAND:
        _at_hand.clear()
    for n in stale:
        key = name, keys[n] + snapshot.base * (UNSTAMPED in keys[n])
        texts[n] = _at_hand[key] = _at_hand.get(key) or json.dumps(make(n))
    if not snapshot.session.read_only:
        table.write(snapshot, stale, {"key": [keys[n] for n in stale], "value": texts[stale]})
    return json.loads(f"[{','.join(texts)}]")  # type: ignore[no-any-return]


def chunk_keys(snapshot: Snapshot, tables: Sequence[TableSchema], also: object = "") -> list[str]:
    """For each chunk of the first table, a key that changes with those rows of any of them."""
    stamps = [table.stamps(snapshot) for table in tables]
    keys = [" ".join([*own, str(also)]) for own in zip_longest(*stamps, fillvalue="-")]
    return keys[: len(stamps[0])]


def summarised(
    snapshot: Snapshot,
    name: str,
    tables: Sequence[TableSchema],
    summarise: Callable[[range], pandas.DataFrame],
    dtypes: dict[str, str],
    also: object = "",
    together: int = 1,
) -> pandas.DataFrame:
    """What `summarise` makes of each chunk of tables that share their rows, with its `chunk`.

    It may depend on those rows and on `also` alone. `dtypes` names the columns that are kept.
    Where a summary is long however few its rows, so many chunks are taken `together`.
    """
    chunks = [
        range(own[0].start, own[-1].stop) for own in batched(tables[0].chunks(snapshot), together)
    ]
    keys = batched(chunk_keys(snapshot, tables), together)
    parts = remembered(
        snapshot,
        name,
        [" ".join([*own, str(also), *dtypes]) for own in keys],
        lambda n: summarise(chunks[n])[list(dtypes)].to_numpy(object).tolist(),
    )
    cells = [(*row, number) for number, part in enumerate(parts) for row in part]
    dtypes = dtypes | {"chunk": "int64"}
    columns = zip(
        dtypes.items(), zip(*cells, strict=True) if cells else [()] * len(dtypes), strict=True
    )
    return pandas.DataFrame({name: pandas.Series(own, dtype=kind) for (name, kind), own in columns})
