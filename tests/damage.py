"""Flipped bits and power cuts, for the tests and the benchmark of damage."""

import os
import shutil
import stat
import threading
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import numpy as np

import prpd_batch
from prpd_batch.errors import PrpdError
from prpd_batch.store.repository import Store
from tests.exports import write_fleet
from tests.store.released.write import digests


def site_jobs(archive, store):
    """The jobs of two nights, to run one after another."""

    def acknowledge():
        alarm = prpd_batch.status(store=store).open_alarms[0]
        prpd_batch.label(acknowledge=alarm.id, store=store)

    return [
        lambda: prpd_batch.ingest(write_fleet(archive, 4), store=store),
        lambda: prpd_batch.score(store=store),
        lambda: prpd_batch.label(0, "void", new_class=True, store=store),
        acknowledge,
        lambda: prpd_batch.prune(keep_days=0, store=store),
        lambda: prpd_batch.ingest(write_fleet(archive, 2, first=4), store=store),
        lambda: prpd_batch.score(store=store),
    ]


def meaning(store):
    """What a user would miss, whatever rows it lies in."""
    tree = prpd_batch.open_store(store)
    recordings, patterns = tree["recordings"].to_dataset().to_pandas(), tree["patterns"]
    diagnoses = tree["diagnoses"][tree["models"].attrs["current"]]
    paths = recordings["path"][patterns["recording"].values]
    sums = (patterns["counts"].values * np.arange(500)).sum(axis=(1, 2))
    return {
        "recordings": sorted(recordings[["path", "state", "hash", "labels"]].to_numpy().tolist()),
        "counts": sorted(zip(paths, sums.tolist(), strict=True)),
        "statuses": sorted(zip(diagnoses["path"].values, diagnoses["status"].values, strict=True)),
        "feedback": [
            (e.action, e.subject) for e in prpd_batch.label(history=True, store=store).entries
        ],
        "acknowledged": [a.id for a in prpd_batch.status(store=store).acknowledged_alarms],
    }


def files_by_kind(store):
    """The files of the newest commit, its spares and its lock."""
    opened = Store(store)
    snapshot = opened.read()
    chunks = [chunk for chunk in snapshot.chunks(snapshot.array_paths()) if chunk.file]
    is_image = lambda chunk: snapshot.array(chunk.array).shards  # noqa: E731
    manifests = opened.repository.list_manifest_files(snapshot.base)
    kinds = {
        "images": [chunk.file for chunk in chunks if is_image(chunk)],
        "tables and weights": [chunk.file for chunk in chunks if not is_image(chunk)],
        "manifests": [f"manifests/{manifest.id}" for manifest in manifests],
        "snapshot": [f"snapshots/{snapshot.base}", f"transactions/{snapshot.base}"],
        "repo": ["repo"],
        "spares": [f"spares/{snapshot.base}.zip", "spares/repo.zip", "locks/all"],
    }
    return {kind: sorted(files) for kind, files in kinds.items()}


def flip(file, bit):
    content = bytearray(file.read_bytes())
    content[bit // 8 % len(content)] ^= 1 << bit % 8
    file.write_bytes(content)


def reads_as(store, expected):
    """True if every array is as `expected`, and None if the reading is refused."""
    try:
        return digests(store) == expected
    except PrpdError:
        return None
    except ValueError as error:  # Zarr's own, from an array that xarray reads late
        if "checksum" not in str(error):
            raise
        return None


def rebuild(archive, store):
    repaired = prpd_batch.verify(repair=True, sample=0, store=store)
    assert repaired.problems == []
    if repaired.repair.lost_recordings or repaired.repair.lost_commits:
        prpd_batch.ingest(archive, store=store)
        prpd_batch.score(store=store)
    return repaired.repair


class Disk:
    """What is surely on the disk: a file's content, or a folder's names, when last synced."""

    def __init__(self, store, seed):
        self.store, self.rng = Path(store), np.random.default_rng(seed)
        self.contents, self.names, self.held = {}, {}, []
        self.reported, self.cuts = None, []

    @contextmanager
    def watching(self, share):
        """Note in `cuts` what a power cut could leave, just before this share of all syncs."""
        real, lock = os.fsync, threading.Lock()

        def fsync(descriptor):
            path = Path(f"/proc/self/fd/{descriptor}").readlink()
            with lock:
                is_last = path.name == "spares" or path == self.store or path.suffix == ".zip"
                if self.rng.random() < share * (10 if is_last else 1):
                    self.cut()
                status = os.fstat(descriptor)
                if stat.S_ISDIR(status.st_mode):
                    self.names[path] = {p: self._inode(p) for p in path.iterdir()}
                elif path.exists():
                    self.contents[self._inode(path)] = path.read_bytes()
            real(descriptor)

        with mock.patch("os.fsync", fsync):
            yield
        for descriptor in self.held:
            os.close(descriptor)

    def report(self):
        self.reported = Store(self.store).read().base

    def cut(self):
        self.cuts.append((self.reported, dict(self._remains(self.store))))

    def _inode(self, path):
        """Held open, so that its number is not given to another file."""
        inode = path.stat().st_ino
        if inode not in self.contents:
            self.contents[inode] = None
            self.held.append(os.open(path, os.O_RDONLY))
        return inode

    def _remains(self, folder):
        synced = self.names.get(folder, {})
        for path in sorted({*synced, *(folder.iterdir() if folder.exists() else ())}):
            now = path.stat().st_ino if path.exists() else None
            inode = now if self.rng.random() < 0.5 else synced.get(path)
            if inode is None:
                continue
            if path.is_dir():
                yield from self._remains(path)
            elif (content := self.contents.get(inode)) is not None:
                yield path.relative_to(self.store), content
            else:
                size = path.stat().st_size if now else 0
                yield path.relative_to(self.store), bytes(size * int(self.rng.integers(2)))


def power_cuts(archive, store, seed, share):
    """The last commit that had been reported, and the files that remain, for each cut."""
    disk = Disk(store, seed)
    with disk.watching(share):
        for job in site_jobs(archive, store):
            job()
            disk.report()
            disk.cut()
    return disk.cuts


def lay_down(files, store):
    shutil.rmtree(store, ignore_errors=True)
    for name, content in files.items():
        (store / name).parent.mkdir(parents=True, exist_ok=True)
        (store / name).write_bytes(content)


def survives(reported, files, store):
    """Whether it needed a repair. Afterwards the reported commit is there, and all is whole."""
    lay_down(files, store)
    is_damaged = bool(prpd_batch.verify(sample=0, store=store).problems)
    repaired = prpd_batch.verify(repair=True, sample=0, store=store)
    assert repaired.problems == []
    assert (repaired.repair.lost_commits, repaired.repair.lost_recordings) == ([], [])
    assert reported in [commit.id for commit in Store(store).history()]
    prpd_batch.prune(keep_days=0, store=store)
    return is_damaged
