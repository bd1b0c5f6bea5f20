"""What goes wrong with runs, against real processes and real storage."""

import json
import os
import random
import shutil
import signal
import subprocess
import time

import psutil
import pytest

import prpd_batch
from prpd_batch.store.recordings import RECORDINGS
from prpd_batch.store.repository import Store
from tests.exports import content, pulses, run, write, write_fleet
from tests.faults import commits, dask_workers, start, stored_if_whole, wait_until

COUNT = 130


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    return write_fleet(tmp_path_factory.mktemp("fleet"), COUNT)


@pytest.fixture(scope="module")
def clean(fleet, tmp_path_factory):
    store = tmp_path_factory.mktemp("clean")
    prpd_batch.ingest(fleet, store=store)
    return content(store)


def test_ingest_killed_again_and_again_ends_as_a_clean_run(fleet, clean, store):
    rng = random.Random(0)
    for reached in (0, 1, 3):
        process = start("ingest", fleet, "--store", store)
        wait_until(lambda reached=reached: commits(store, "Ingest") >= reached)
        time.sleep(rng.uniform(0, 0.15))
        process.kill()
        process.communicate()
        kept = stored_if_whole(store)
    assert kept > 0
    assert prpd_batch.ingest(fleet, store=store).added == COUNT - kept
    assert content(store) == clean


def test_score_killed_part_way_ends_as_a_clean_run(trained, tmp_path):
    other = shutil.copytree(trained, tmp_path / "other")
    start("score", "--store", other).communicate()
    before = commits(trained, "Score")
    process = start("score", "--store", trained)
    wait_until(lambda: commits(trained, "Score") > before)
    process.kill()
    process.communicate()
    start("score", "--store", trained).communicate()
    assert commits(trained, "Score") == commits(other, "Score")
    assert content(trained) == content(other)


def test_ingest_finishes_when_a_dask_worker_is_killed(fleet, clean, store):
    process = start("ingest", fleet, "--store", store, "--workers", 2)
    wait_until(lambda: commits(store, "Ingest"))
    dask_workers(process)[0].kill()
    _, errors = process.communicate()
    assert process.returncode == 0, errors
    assert content(store) == clean


def test_ctrl_c_says_so_loses_nothing_and_leaves_no_process(fleet, store):
    process = start("ingest", fleet, "--store", store, "--workers", 2)
    wait_until(lambda: commits(store, "Ingest"))
    children = psutil.Process(process.pid).children(recursive=True)
    os.killpg(process.pid, signal.SIGINT)
    _, errors = process.communicate()
    assert (process.returncode, "Interrupted" in errors, "Traceback" in errors) == (
        130,
        True,
        False,
    )
    wait_until(lambda: not any(c.is_running() and c.status() != "zombie" for c in children), 10)
    assert stored_if_whole(store) > 0


def test_writers_at_once_lose_no_acknowledged_commit(fleet, store, tmp_path):
    archives = [fleet, fleet, write_fleet(tmp_path / "more", 40, first=COUNT)]
    processes = [start("ingest", archive, "--store", store, "--json") for archive in archives]
    while any(process.poll() is None for process in processes):
        if commits(store, "Ingest"):
            assert prpd_batch.verify(sample=2, store=store).problems == []
            prpd_batch.prune(keep_days=0, store=store)
        time.sleep(0.5)
    outputs = [process.communicate() for process in processes]
    assert {process.returncode for process in processes} <= {0, 75}, outputs
    acknowledged = sum(json.loads(output)["added"] for output, _ in outputs if output)
    assert acknowledged <= stored_if_whole(store)
    for archive, process in zip(archives, processes, strict=True):
        assert not prpd_batch.ingest(archive, store=store).added or process.returncode == 75
    assert stored_if_whole(store) == COUNT + 40


def test_a_write_that_prune_overtakes_starts_again(archive, store):
    prpd_batch.ingest(write_fleet(archive, 1), store=store)
    opened, attempts, note = Store(store), [], os.urandom(9000).hex()

    def slow_change(snapshot):
        RECORDINGS.write(snapshot, [0], {"message": [note]})
        attempts.append(snapshot)
        if len(attempts) == 1:
            time.sleep(0.05)
            for n in range(6):
                opened.write("Other", lambda other, n=n: other.set_attrs("reports", {"n": n}))
            prpd_batch.prune(keep_days=0, store=store)
        Store.require_shared(opened.location, snapshot)  # as a worker does

    opened.write("Slow", slow_change)
    assert len(attempts) == 2
    assert RECORDINGS.read(opened.read(), ["message"]).message[0] == note
    assert len(list(opened.repository.ops_log())) > 20  # which reads the copies in overwritten/


def test_a_reader_keeps_its_snapshot_through_an_ingest_and_a_prune(archive, store):
    prpd_batch.ingest(write_fleet(archive, 3, count=5000), store=store)
    patterns = prpd_batch.open_store(store)["patterns"]
    prpd_batch.ingest(write_fleet(archive, 3, first=3), store=store)
    prpd_batch.prune(store=store)
    assert patterns["counts"].sum() == 15_000


def test_prune_gives_back_what_small_appends_took(archive, store):
    def size():
        return sum(path.stat().st_size for path in store.rglob("*") if path.is_file())

    for night in range(14):
        write(archive / f"{night}.PD", *pulses(night, 50_000))
        prpd_batch.ingest(archive, store=store)
    before, held = size(), content(store)
    assert prpd_batch.prune(store=store).expired_commits > 8
    assert size() < 0.55 * before
    assert content(store) == held


def test_verify_finds_a_damaged_shard(archive, store):
    write(archive / "a.PD", *pulses(0, 50_000))
    prpd_batch.ingest(archive, store=store)
    shard = max((store / "chunks").iterdir(), key=lambda path: path.stat().st_size)
    data = bytearray(shard.read_bytes())
    data[3000:3020] = bytes(20)
    shard.write_bytes(data)
    verified = prpd_batch.verify(store=store)
    assert verified.exit_code == 1
    assert verified.problems[0].endswith("is not as it was written, for a.PD.")


def test_a_full_disk_gives_a_message_and_loses_nothing(archive, tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", disk]).returncode:
        pytest.skip("mounting a small disk needs root")
    try:
        prpd_batch.ingest(write_fleet(archive, 3), store=disk)
        failed = run("ingest", write_fleet(archive, 100, first=3, count=50_000), "--store", disk)
        assert (failed.returncode, "Free some space" in failed.stderr) == (1, True), failed.stderr
        assert stored_if_whole(disk) == 3
        subprocess.run(["mount", "-o", "remount,size=64m", disk], check=True)
        assert prpd_batch.ingest(archive, store=disk).added == 100
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)
