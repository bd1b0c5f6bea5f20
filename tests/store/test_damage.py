"""Nothing damaged is read as good, and a repair loses no more than it says."""

import os
import shutil
import tarfile
from pathlib import Path

import pytest

import prpd_batch
from prpd_batch.errors import DamagedError, PrpdError
from prpd_batch.store import damage as search
from prpd_batch.store import invariants, spares
from prpd_batch.store.patterns import PATTERNS
from prpd_batch.store.recordings import RECORDINGS
from prpd_batch.store.repository import Store
from prpd_batch.store.snapshot import Snapshot
from tests import damage
from tests.exports import run, write_fleet


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    root = tmp_path_factory.mktemp("site")
    cuts = damage.power_cuts(root / "archive", root / "store", seed=0, share=0.01)
    return root, [cut for cut in cuts if cut[0]], damage.meaning(root / "store")


@pytest.fixture
def archive(site):
    return site[0] / "archive"


@pytest.fixture
def store(site, tmp_path):
    return shutil.copytree(site[0] / "store", tmp_path / "store")


def written_by(job, store):
    def stamps():
        return {file: file.stat().st_mtime_ns for file in store.rglob("*") if file.is_file()}

    before = stamps()
    job()
    return [file for file, stamp in stamps().items() if before.get(file) != stamp]


def zero(files):
    for file in files:
        file.write_bytes(bytes(file.stat().st_size))


def cut_short(files):
    for file in files:
        os.truncate(file, file.stat().st_size // 2)


def shards(store, stack="patterns/counts"):
    return [store / chunk.file for chunk in Store(store).read().chunks([stack])]


@pytest.mark.parametrize("kind", ["tables and weights", "manifests", "snapshot", "repo", "spares"])
def test_a_flipped_bit_outside_the_images_is_found_and_mended_with_no_loss(site, store, kind):
    file = store / damage.files_by_kind(store)[kind][1 if kind == "spares" else 0]
    damage.flip(file, 8 * 100)
    assert prpd_batch.verify(sample=0, store=store).exit_code == 1
    repaired = prpd_batch.verify(repair=True, sample=0, store=store)
    assert repaired.problems == []
    assert "Nothing was lost" in repaired.summary()
    assert damage.meaning(store) == site[2]


def test_a_log_of_changes_that_does_not_decompress_is_found_and_mended(store):
    log = store / damage.files_by_kind(store)["snapshot"][1]
    content = log.read_bytes()
    log.write_bytes(content[:50] + b"\xff" * (len(content) - 50))
    assert log.name in " ".join(prpd_batch.verify(sample=0, store=store).problems)
    assert prpd_batch.verify(repair=True, sample=0, store=store).problems == []


def test_a_damaged_table_is_not_read(store):
    [chunk] = Store(store).read().chunks(["recordings/hash"])
    zero([store / chunk.file] if chunk.file else (store / "manifests").iterdir())
    with pytest.raises(DamagedError, match="verify --repair"):
        prpd_batch.export("diagnoses", "diagnoses.csv", store=store)


@pytest.mark.parametrize("spoil", [zero, cut_short])
def test_damaged_images_come_back_from_an_earlier_commit_or_the_archive(
    site, archive, store, spoil
):
    spoil(shards(store))
    with pytest.raises(DamagedError):
        prpd_batch.plot_pattern(0, store=store)
    with pytest.raises(DamagedError):
        prpd_batch.open_store(store)["patterns"]["counts"].to_numpy()

    lost = prpd_batch.verify(repair=True, store=store).repair.lost_recordings
    assert sorted(path[-8:] for path in lost) == ["004ms.PD", "005ms.PD"]  # of the second night
    assert sorted(one.path for one in prpd_batch.status(store=store).rejected) == sorted(lost)
    assert prpd_batch.ingest(archive, store=store).added == 2
    prpd_batch.score(store=store)
    assert damage.meaning(store) == site[2]


def test_a_label_outlasts_the_images_of_its_recording(site, archive, store):
    damage.flip(shards(store)[0], 8 * 40)
    for file in (store / "chunks").iterdir():
        if file not in {store / name for name in Store(store).read().files()}:
            file.unlink()
    assert len(damage.rebuild(archive, store).lost_recordings) == 1
    assert damage.meaning(store) == site[2]


def test_with_the_last_commits_zeroed_it_goes_back_and_no_command_shows_a_traceback(site, store):
    zero(written_by(lambda: prpd_batch.ingest(write_fleet(Path("b"), 1, 9), store=store), store))
    status = run("status", "--store", store)
    assert (status.returncode, "Traceback" in status.stderr) == (1, False)
    assert "verify --repair" in status.stderr
    repaired = prpd_batch.verify(repair=True, store=store)
    assert repaired.problems == []
    assert repaired.repair.lost_commits
    assert damage.meaning(store) == site[2]


def test_what_engineers_said_after_a_lost_commit_is_carried_back(site, store):
    later = write_fleet(Path("later"), 1, first=9)
    files = written_by(lambda: prpd_batch.ingest(later, store=store), store)
    ids = {alarm.source: alarm.id for alarm in prpd_batch.status(store=store).open_alarms}
    for source in ("unknown", "undiagnosed"):  # the second is of the recording that will be lost
        prpd_batch.label(acknowledge=ids[source], store=store)
    prpd_batch.label(1, "none", store=store)
    said = damage.meaning(store)
    zero(
        file
        for file in files
        if file.parent.name in ("manifests", "spares") and file.stem != "repo"
    )

    repair = prpd_batch.verify(repair=True, store=store).repair
    assert [line.rpartition(": ")[2] for line in repair.lost_commits][-1] == "Ingest"
    assert repair.carried_feedback == 3
    prpd_batch.ingest(later, store=store)
    now = damage.meaning(store)
    assert (now["feedback"], now["acknowledged"]) == (said["feedback"], said["acknowledged"])
    assert prpd_batch.open_store(store)["recordings"]["labels"].values[1] == "none"


def test_a_missing_file_comes_back_even_after_a_prune(site, store):
    (store / damage.files_by_kind(store)["tables and weights"][0]).unlink()
    prpd_batch.prune(keep_days=0, store=store)
    assert prpd_batch.verify(repair=True, store=store).problems == []
    assert damage.meaning(store) == site[2]


def test_spares_too_large_to_write_again_at_each_prune_still_mend(site, store, monkeypatch):
    monkeypatch.setattr(spares, "_SMALL_BYTES", 0)
    monkeypatch.setattr(spares, "_MOST_KEPT", 0)
    prpd_batch.prune(keep_days=0, store=store)
    assert list(store.glob("spares/*-expired.zip"))
    assert prpd_batch.verify(sample=0, everything=True, store=store).problems == []
    zero([store / "repo", *(store / f for f in damage.files_by_kind(store)["tables and weights"])])
    assert prpd_batch.verify(repair=True, store=store).problems == []
    assert damage.meaning(store) == site[2]
    monkeypatch.undo()
    assert prpd_batch.prune(keep_days=0, store=store).freed_bytes > 0


def test_the_newest_commits_are_always_checked_and_older_ones_on_request(store, monkeypatch):
    monkeypatch.setattr(search, "OLDER_BYTES", 0)
    monkeypatch.setattr(search, "NEWEST_COMMITS", 1)
    damage.flip(shards(store)[0], 8 * 40)
    assert prpd_batch.verify(sample=0, store=store).checked_share < 0.5
    assert prpd_batch.verify(sample=0, everything=True, store=store).problems
    prpd_batch.ingest(write_fleet(Path("later"), 1, first=9), store=store)
    monkeypatch.setattr(search, "NEWEST_COMMITS", 2)
    assert prpd_batch.verify(sample=0, store=store).problems


def test_after_a_prune_verify_reads_all_that_is_new_and_only_as_much_again(store, monkeypatch):
    monkeypatch.setattr(search, "OLDER_BYTES", 0)
    prpd_batch.prune(keep_days=0, store=store)
    assert prpd_batch.verify(sample=0, store=store).checked_share < 0.5
    monkeypatch.setattr(search, "NEWEST_COMMITS", 1)
    prpd_batch.ingest(write_fleet(Path("later"), 1, first=9), store=store)
    damage.flip(shards(store)[0], 8 * 40)
    for _ in range(2):
        Store(store).write("Later", Snapshot.touch)
    assert prpd_batch.verify(sample=0, store=store).problems


def test_no_power_cut_loses_a_reported_commit(site, tmp_path):
    cuts = site[1][:: len(site[1]) // 6]
    assert any([damage.survives(*cut, tmp_path / "cut") for cut in cuts])  # noqa: C419


def test_a_store_with_no_whole_commit_is_left_as_it_is(store):
    zero([*(store / "manifests").iterdir(), *(store / "spares").glob("[0-9A-Z]*.zip")])
    tip = next(Store(store, check=False).history()).id
    with pytest.raises(PrpdError, match="backup"):
        prpd_batch.verify(repair=True, store=store)
    assert next(Store(store, check=False).history()).id == tip


def test_damage_in_a_store_of_format_1_is_not_given_a_checksum(tmp_path):
    with tarfile.open(Path(__file__).parent / "released/format-1.tar.xz") as bundle:
        bundle.extractall(tmp_path, filter="data")
    store = tmp_path / "prpd-store"
    shard = shards(store)[0]
    shard.write_bytes(bytes(16) + shard.read_bytes()[16:])
    Store(store).upgrade()
    assert "patterns/counts" in prpd_batch.verify(sample=0).problems[0]
    assert prpd_batch.verify(repair=True, sample=0).problems == []


@pytest.mark.parametrize(
    ("table", "cells", "words"),
    [
        (PATTERNS, {"recording": [0]}, "do not point to each other"),
        (RECORDINGS, {"pattern_count": [0]}, "has no pattern"),
        (RECORDINGS, {"path_key": [7, 7]}, "stored twice"),
    ],
)
def test_tables_that_disagree_are_found_block_by_block(store, monkeypatch, table, cells, words):
    monkeypatch.setattr(invariants, "_BLOCK_ROWS", 2)
    assert invariants.broken_invariants(Store(store).read(), everything=True) == []
    rows = [3, 0][: len(*cells.values())]
    Store(store).write("Spoil", lambda snapshot: table.write(snapshot, rows, cells))
    assert words in " ".join(invariants.broken_invariants(Store(store).read(), everything=True))
