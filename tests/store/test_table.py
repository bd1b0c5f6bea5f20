import numpy as np
import pytest

import prpd_batch
from prpd_batch.errors import DamagedError
from prpd_batch.store import table
from prpd_batch.store.patterns import IMAGES
from prpd_batch.store.repository import Store
from prpd_batch.store.table import TEXT, Column, TableSchema
from tests.exports import write_fleet

TABLE = TableSchema(
    "table", "row", {"number": Column("int64", ""), "text": Column(TEXT, "", indexed=True)}
)


def test_a_table_reads_and_finds_what_was_written_before_and_after_a_commit(store, monkeypatch):
    monkeypatch.setattr(table, "CHUNK_ROWS", 400)
    opened, rng = Store(store, create=True), np.random.default_rng(0)
    numbers, texts = np.zeros(4000, np.int64), np.full(4000, "", object)

    def check(snapshot):
        length = TABLE.length(snapshot)
        rows = rng.integers(0, 4000, 50)
        assert TABLE.array(snapshot, "number", rows).tolist() == numbers[rows].tolist()
        assert TABLE.array(snapshot, "text").tolist() == texts[:length].tolist()
        for name, values in (("number", numbers), ("text", texts)):
            expected = np.flatnonzero(np.isin(values[:length], values[rows]))
            assert TABLE.find(snapshot, name, values[rows]).tolist() == expected.tolist()

    def change(snapshot):
        # Large chunks are files, small ones lie in the manifest, and some are never written.
        for count in (1, 500):
            rows = rng.integers(3400) + rng.permutation(600)[:count]
            numbers[rows] = rng.integers(0, 2**62, count)
            texts[rows] = rng.choice(["a", "bb", "é", ""], count)
            TABLE.write(snapshot, rows, {"number": numbers[rows], "text": texts[rows]})
            check(snapshot)

    for _ in range(4):
        opened.write("Change", change)
        check(opened.read())

    next(store / c.file for c in opened.read().chunks(["table/number"]) if c.file).write_bytes(b"0")
    with pytest.raises(DamagedError):
        TABLE.array(Store(store).read(), "number")


def test_images_are_the_same_however_they_are_picked(archive, store):
    prpd_batch.ingest(write_fleet(archive, 6), store=store)
    whole = Store(store).read().array(IMAGES["log_counts"].path)[...]
    for key in (3, -1, [5, 0], [1, -2, 1, 4], slice(None, None, -2), (slice(1, 3), 7, [2, 1])):
        found = prpd_batch.open_store(store)["patterns"]["log_counts"][key].values
        expected = whole[1:3, 7][:, [2, 1]] if isinstance(key, tuple) else whole[key]
        np.testing.assert_array_equal(found, expected)
