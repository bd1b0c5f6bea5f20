"""Mending a store: from its spares, else by going back, and last by dropping images."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

import icechunk
import numpy as np
import pandas

from prpd_batch.errors import DamagedError, PrpdError
from prpd_batch.locations import is_local
from prpd_batch.store.checksums import Bytes
from prpd_batch.store.damage import damage_in
from prpd_batch.store.feedback import FEEDBACK
from prpd_batch.store.images import SHARD_ROWS, Images
from prpd_batch.store.lock import CommitLock
from prpd_batch.store.patterns import PATTERNS
from prpd_batch.store.recordings import RECORDINGS
from prpd_batch.store.repository import BRANCH, Store
from prpd_batch.store.snapshot import Snapshot
from prpd_batch.store.spares import FOLDER, REPO, Spares

_MESSAGE = "Repair"
_LOST = "its images in the store were damaged. The next ingest reads it again."

# Bring the labels of these rows, and the alarms, into line with these entries of `feedback`.
type Reapply = Callable[[Snapshot, Sequence[int], pandas.DataFrame], None]


@dataclass
class Repair:
    restored: list[str] = field(default_factory=list)  # files, with nothing lost
    lost_commits: list[str] = field(default_factory=list)  # the time and message of each
    lost_recordings: list[str] = field(default_factory=list)  # which `ingest` reads again
    lost_models: list[str] = field(default_factory=list)
    carried_feedback: int = 0  # entries of the lost commits, which are kept


def repair_store(location: str, reapply: Reapply) -> Repair:
    """Safe to kill: each step leaves the store no worse, and a rerun does the rest."""
    done = Repair()
    if is_local(location) and any(Path(location).glob("snapshots")):
        with CommitLock(location).held(mend=True):
            _restore_repo(Spares(location), done)
    store = Store(location, check=False)
    with store.explained(), store.locked():
        lacks_spares = store.spares and _restore_files(store, store.spares, done)
        _go_back(store, reapply, done)
        _drop_images(store, reapply, done)
        if store.spares and done != Repair():
            if lacks_spares:
                store.spares.unseal(next(store.history()).id)
            store.write(_MESSAGE, Snapshot.touch)
    return done


def _restore_repo(spares: Spares, done: Repair) -> None:
    """The file that lists the commits."""
    location, is_spare_bad = str(spares.root), spares.is_damaged(REPO)
    if not is_spare_bad and _opens(location):
        return
    is_unpublished = not spares.bundles() and not (spares.root / "manifests").exists()
    for content, commit in [] if _opens(location) else spares.earlier_repos():
        spares.restore(REPO, content)
        spares.publish()
        if _opens(location):
            if commit:
                Store(location, check=False).repository.reset_branch(BRANCH, commit)
            break
    if _opens(location):
        spares.publish()
        done.restored.append(f"{FOLDER}/{REPO}.zip" if is_spare_bad else REPO)
        known = {commit.id for commit in Store(location, check=False).history()}
        done.lost_commits += spares.unreadable_after(known)
    elif is_unpublished:  # it was cut off while being made, and holds nothing
        for name in ("snapshots", "transactions", FOLDER):
            shutil.rmtree(spares.root / name, ignore_errors=True)
        (spares.root / REPO).unlink(missing_ok=True)
        Store(location, create=True)
    else:
        raise _beyond_repair("no list of its commits is whole")


def _opens(location: str) -> bool:
    try:
        store = Store(location, check=False)
        with store.explained():
            return bool(list(store.history()))
    except DamagedError:
        return False


def _restore_files(store: Store, spares: Spares, done: Repair) -> bool:
    """Returns whether spares were lost. The index comes first, as it names the missing chunks."""

    def restore(needed: set[str]) -> None:
        for bundle in spares.bundles():
            for file, copy in spares.differing(bundle, needed):
                spares.restore(file, copy)
                done.restored.append(file)

    needed: set[str] = set()
    for commit in store.history():
        with suppress(DamagedError):
            needed |= {*spares.digests(commit.id), f"transactions/{commit.id}"}
    restore(needed)
    damaged = [bundle for bundle in spares.bundles() if spares.is_damaged(bundle.stem)]
    for bundle in damaged:
        spares.rewrite(bundle, needed)
        done.restored.append(f"{FOLDER}/{bundle.name}")
    with suppress(DamagedError), store.explained():
        restore(store.read().files())
    return bool(damaged)


def _go_back(store: Store, reapply: Reapply, done: Repair) -> None:
    """To the last commit whose index and tables are whole, with all that engineers have said."""
    history, whole = list(store.history()), set[str]()
    lost = []
    for commit in history:
        if _is_whole(store, commit.id, whole):
            break
        lost.append(commit)
    if not lost:
        return
    if len(lost) == len(history) or (history[len(lost)].parent_id is None and len(lost) > 2):
        raise _beyond_repair("every commit that it keeps has a damaged table")
    said = next(_salvaged(store, lost, FEEDBACK.path, FEEDBACK.read), None)
    paths = next(_salvaged(store, lost, RECORDINGS.path, _stored_paths), pandas.Series())
    models = next(_salvaged(store, lost, "", lambda snapshot: snapshot.children("models")), [])

    def change(snapshot: Snapshot) -> None:
        length = RECORDINGS.length(snapshot)
        done.lost_recordings += paths[paths.index >= length].tolist()
        done.lost_models += sorted(set(models) - set(snapshot.children("models")))
        if said is not None and len(new := said[FEEDBACK.length(snapshot) :]):
            # An entry finds its recording by the hash. Its row may be another's from now on.
            new = new.assign(recording=new["recording"].clip(upper=max(length - 1, 0)))
            FEEDBACK.append(snapshot, new)
            reapply(snapshot, range(length), new)
            done.carried_feedback += len(new)

    store.rewind(history[len(lost)].id, _MESSAGE, change)
    done.lost_commits += [f"{c.written_at:%Y-%m-%d %H:%M:%S} UTC: {c.message}" for c in lost]


def _is_whole(store: Store, commit: str, whole: set[str]) -> bool:
    """`whole` remembers the files that were, which most commits share."""
    try:
        with store.explained():
            snapshot = store.read(commit)
            every = snapshot.chunks(snapshot.array_paths())  # which reads each manifest
            tables = [c for c in every if c.file not in whole and not Images.at(snapshot, c.array)]
            damaged = set(damage_in(snapshot, tables).tables)
    except DamagedError:
        return False
    whole |= {chunk.file for chunk in tables if chunk.file and chunk.key not in damaged}
    return not damaged


def _salvaged[T](
    store: Store, commits: list[icechunk.SnapshotInfo], group: str, read: Callable[[Snapshot], T]
) -> Iterator[T]:
    """What `read` gives in each of the damaged `commits` where the arrays of `group` are whole."""
    for commit in commits:
        with suppress(DamagedError), store.explained():
            if store.spares:
                store.spares.check(commit.id, only=[f"snapshots/{commit.id}"])
                nodes = store.repository.inspect_snapshot(commit.id)["nodes"]
                own = (node for node in nodes if node["path"].startswith(f"/{group}/"))
                ids = [ref["id"] for node in own for ref in node.get("manifest_refs") or ()]
                store.spares.check(commit.id, only=[f"manifests/{name}" for name in ids])
            yield read(Snapshot(store.repository.readonly_session(snapshot_id=commit.id)))


def _stored_paths(snapshot: Snapshot) -> "pandas.Series[str]":
    table = RECORDINGS.read(snapshot, ["path", "state"])
    return table["path"][table["state"] == "stored"]


def _drop_images(store: Store, reapply: Reapply, done: Repair) -> None:
    """Take each damaged image from an earlier commit. Failing that, its recording is lost."""
    found = store.read()
    stacks = [path for path in found.array_paths() if Images.at(found, path)]
    damaged = damage_in(found, found.chunks(stacks)).images

    def change(snapshot: Snapshot) -> list[str]:
        patterns = []
        for path, rows in damaged.items():
            for shard, _ in groupby(rows, lambda row: row // SHARD_ROWS):
                patterns += _mend_shard(store, snapshot, path, shard)
        owners = np.unique(PATTERNS.read(snapshot, ["recording"], patterns)["recording"])
        table = RECORDINGS.read(snapshot, ["path", "state"], owners)
        lost = table[table["state"] == "stored"]
        marks = lost[[]].assign(state="rejected", reason="lost", message=_LOST, file_key=0)
        RECORDINGS.write(snapshot, lost.index, marks)
        reapply(snapshot, lost.index.tolist(), FEEDBACK.read(snapshot, rows=[]))
        return lost["path"].tolist()

    if damaged:
        done.lost_recordings += store.write(_MESSAGE, change)
        done.restored += damaged


def _mend_shard(store: Store, snapshot: Snapshot, path: str, shard: int) -> list[int]:
    """Returns the rows that no commit has whole. They are left empty."""

    def salvage(version: Snapshot) -> list[Bytes | None]:
        stack = Images.at(version, path) if version.has_array(path) else None
        count = version.array(path).shape[0] - shard * SHARD_ROWS if stack else 0
        return stack.salvage(version, shard)[:count] if stack and count > 0 else []

    images = salvage(snapshot)
    for commit in store.history():
        with suppress(DamagedError), store.explained():
            earlier = salvage(store.read(commit.id))
            if None not in images[: len(earlier)]:
                break
            images[: len(earlier)] = (
                old if new is None else new for new, old in zip(images, earlier, strict=False)
            )
    if stack := Images.at(snapshot, path):
        stack.write_shard(snapshot, shard, [image or b"" for image in images])
    return [row for row, image in enumerate(images, shard * SHARD_ROWS) if image is None]


def _beyond_repair(cause: str) -> PrpdError:
    return PrpdError(f"The store cannot be repaired, as {cause}. Restore it from a backup.")
