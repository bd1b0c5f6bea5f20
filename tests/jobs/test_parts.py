"""A large archive is taken in parts, and a large store in chunks. Neither changes the result."""

import pickle
import shutil
import sys
import zipfile
from dataclasses import asdict
from pathlib import Path

import pandas

import prpd_batch
from prpd_batch.engines.dask import Parcel
from prpd_batch.ingestion import parts
from prpd_batch.ingestion.batches import decode_batch
from prpd_batch.ingestion.inventory import Request, take_inventory
from prpd_batch.model.families import describe
from prpd_batch.readers.archive import Archive
from prpd_batch.reporting import exports
from prpd_batch.store import table
from prpd_batch.store.repository import Store
from tests.exports import pulses, recordings, write, write_fleet, write_list

MANIFEST = """path,label,asset,medium
bay0,void,,
Bay1,corona_air,,
D:/exports/bay2,,third,
only.csv,none,,
twice.csv,void,,
*13-02-2026*,,,oil
nowhere,void,,
"""


def mixed_archive(root):
    write_fleet(root, 15)
    write(root / "Bay1/other.PD", *pulses(20))
    # Only the last shows that the day comes first.
    for seed, path in enumerate(["a/01-02-2026", "a/x/twice", "b/twice", "b/only", "z/13-02-2026"]):
        write_list(root / f"{path}.csv", *pulses(30 + seed))
    shutil.copytree(root / "bay2", root / "copies")
    with zipfile.ZipFile(root / "packed.zip", "w") as bundle:
        bundle.write(root / "b/only.csv", "inside/again.csv")
    (root / "bay0/notes.doc").write_text("no recording")
    (root / "bay0/empty.csv").touch()
    (root / "manifest.csv").write_text(MANIFEST)


def nights(archive, store):
    mixed_archive(archive)
    done = [prpd_batch.ingest(archive, store=store)]
    (archive / "bay0").rename(archive / "bay9")
    (archive / "b/twice.csv").unlink()
    write_fleet(archive, 4, first=50)
    done += [prpd_batch.ingest(archive, store=store) for _ in range(2)]
    shutil.rmtree(archive)
    told = [asdict(one) | {"store": "", "notes": sorted(one.notes)} for one in done]
    kept = recordings(store).query("time_source != 'mtime'")[["time"]]
    rest = recordings(store).drop(columns=["ingested", "first_pattern", "time"])
    return told, rest.join(kept).sort_index()


def test_an_archive_in_parts_gives_what_it_gives_whole(archive, tmp_path, monkeypatch):
    told, rows = nights(archive, tmp_path / "whole")
    assert [(one["added"], one["moved"], one["missing"]) for one in told] == [
        (21, 0, 0),
        (4, 5, 1),
        (0, 0, 1),
    ]
    monkeypatch.setattr(parts, "PART_FILES", 4)
    monkeypatch.setattr(table, "CHUNK_ROWS", 8)
    told_in_parts, rows_in_parts = nights(archive, tmp_path / "parts")
    assert told_in_parts == told
    pandas.testing.assert_frame_equal(rows_in_parts, rows)


def test_families_and_exports_do_not_depend_on_chunks(archive, tmp_path, monkeypatch):
    write_fleet(archive, 30)
    found = []
    for rows in (table.CHUNK_ROWS, 8):
        monkeypatch.setattr(table, "CHUNK_ROWS", rows)
        monkeypatch.setattr(exports, "_ROWS_AT_ONCE", rows)
        prpd_batch.ingest(archive, store=(store := tmp_path / f"store{rows}"))
        prpd_batch.families(count=3, store=store)
        prpd_batch.label(family=1, labels="void", store=store)
        prpd_batch.remove([2, 17], store=store)
        prpd_batch.export("families", "families.csv", store=store)
        worth = prpd_batch.status(store=store).worth_labelling
        found.append((describe(Store(store).read(), ""), worth, Path("families.csv").read_text()))
    assert found[0] == found[1]
    assert sum(family.recordings for family in found[0][0]) == 28


def test_a_held_batch_tells_dask_its_true_size(archive, store):
    write(archive / "long.PD", *pulses(0, count=200_000, duration_s=1200))
    request = Request(Archive(str(archive)), str(store), (), refresh=False)
    items = take_inventory(request, request.archive.list(), None).items
    batch = decode_batch(request, Parcel(list(items.values())))
    assert 0.8 < sys.getsizeof(batch) / len(pickle.dumps(batch)) < 1.3
