"""Going through an archive in parts, on the workers, so that no process holds all its names.

A small archive is one part, which is listed once. A large one is listed twice: first for what one
part must know of the others, and then part by part as its turn comes.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import batched
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from prpd_batch.engines.dask import Held, Pool, Task, task
from prpd_batch.errors import PrpdError, some_of
from prpd_batch.ingestion.inventory import (
    Inventory,
    Request,
    digest,
    file_sets_in,
    strays,
    take_inventory,
)
from prpd_batch.ingestion.manifest_check import CheckedManifest, check_manifest
from prpd_batch.readers.archive import Folder, is_hidden, printable
from prpd_batch.readers.formats import has_plug_ins
from prpd_batch.readers.manifest import Context
from prpd_batch.store.snapshot import Snapshot

PART_FILES = 100_000
_FIRST_ON_CLUSTER = 2000  # files: one worker lists them alone, while it finds work for the others

type Listed = NDArray[np.uint64]  # the path_key of all that the archive holds, in order


class _Report(NamedTuple):
    pending: list[Folder]
    is_readable: bool  # it holds a recording, or something that may hide one
    suffixes: Counter[str]  # of the other files
    example: str


@dataclass(frozen=True)
class _Part:
    report: _Report
    folders: list[Folder]
    keys: Listed
    context: Context | None = None
    inventory: Inventory | None = None  # if it is the only part


@dataclass(frozen=True)
class Survey:
    """All but the request is held by the workers."""

    request: Request
    manifest: Held  # a CheckedManifest
    listed: Held  # Listed
    context: Held
    parts: list[Held]

    def inventory(self, part: Held) -> Task:
        return task(partial(_inventory, self.request), self.manifest, self.context, part)


def survey_archive(pool: Pool, request: Request, known: Snapshot | None) -> Survey:
    """`known` is the store as it stands, if there is one."""
    [manifest] = pool.hold(
        [task(partial(check_manifest, request.archive, request.location, known))]
    )
    [fault] = pool.run([task(_fault_of, manifest)])
    request = replace(request, manifest_fault=fault)
    enough = min(_FIRST_ON_CLUSTER, PART_FILES) if pool.is_cluster else PART_FILES
    # Each part, in the order of the walk, by the branches that lead to it.
    parts: dict[tuple[int, ...], Held] = {}
    todo: dict[tuple[int, ...], Sequence[Folder]] = {(): [Folder()]}
    reports = []
    while todo:
        held = pool.hold(
            [task(partial(_explore, request, own, enough), manifest) for own in todo.values()]
        )
        parts |= zip(todo, held, strict=True)
        reports += (latest := pool.run([task(_report_of, part) for part in held]))
        ways = -(-pool.width // len(todo)) if pool.is_cluster else 1
        enough, places, todo = PART_FILES, list(todo), {}
        for place, pending in zip(places, (report.pending for report in latest), strict=True):
            shares = batched(pending, len(pending) // ways + 1)
            todo |= {(*place, number): share for number, share in enumerate(shares)}
    if not fault and not any(report.is_readable for report in reports):
        raise _nothing_readable(request.archive.root, reports)
    ordered = [parts[place] for place in sorted(parts)]
    listed, context = pool.hold([task(_listed, *ordered), task(_context, *ordered)])
    return Survey(request, manifest, listed, context, ordered)


def is_listed(listed: Listed, keys: Any) -> NDArray[np.bool_]:
    wanted = np.asarray(keys, np.uint64)
    if not len(listed):
        return np.zeros(wanted.shape, np.bool_)
    return np.asarray(listed.take(listed.searchsorted(wanted), mode="clip") == wanted)


def _explore(
    request: Request, folders: Sequence[Folder], enough: int, manifest: CheckedManifest
) -> _Part:
    # A plug-in's recording might be parted from its companions.
    largest = 2**62 if has_plug_ins() else PART_FILES
    listing = request.archive.list(request.location, folders, enough=enough, largest=largest)
    if list(folders) == [Folder()] and not listing.pending:
        inventory = take_inventory(request, listing, manifest.trusted)
        faults = [item.fault for item in inventory.items.values() if item.fault]
        keys, context = list(inventory.items), None
    else:
        inventory, file_sets = None, file_sets_in(listing, manifest.trusted)
        faults = [fault for _, fault in strays(listing, file_sets)]
        paths = [one.path for one in file_sets] + [fault.path for fault in faults]
        keys = [digest(request.archive.root, path) for path in paths]
        context = Context.of(file_sets, manifest.trusted)
    others = [fault.path for fault in faults if fault.reason == "unrecognised"]
    is_readable = len(others) < len(keys)
    visible = [] if is_readable else [printable(path) for path in others if not is_hidden(path)]
    suffixes = Counter(PurePosixPath(path).suffix.lower() or "with no suffix" for path in visible)
    report = _Report(listing.pending, is_readable, suffixes, min(visible, default=""))
    return _Part(report, listing.folders, np.sort(np.array(keys, np.uint64)), context, inventory)


def _inventory(
    request: Request, manifest: CheckedManifest, context: Context, part: _Part
) -> Inventory:
    if (inventory := part.inventory) is None:
        listing = request.archive.list(request.location, part.folders, deep=False)
        inventory = take_inventory(request, listing, manifest.trusted, context)
        # What has arrived since the first look waits for the next run.
        keys = np.fromiter(inventory.items, np.uint64)
        for key in keys[~is_listed(part.keys, keys)].tolist():
            del inventory.items[key]
    return inventory


def _fault_of(manifest: CheckedManifest) -> str:
    return manifest.fault


def _report_of(part: _Part) -> _Report:
    return part.report


def _listed(*parts: _Part) -> Listed:
    (keys := np.concatenate([part.keys for part in parts])).sort()
    return keys


def _context(*parts: _Part) -> Context:
    return Context.joined([part.context for part in parts if part.context])


def _nothing_readable(root: str, reports: Sequence[_Report]) -> PrpdError:
    kinds = sum((report.suffixes for report in reports), Counter()).most_common()
    if not kinds:
        return PrpdError(f"There is no recording in {root}. Is the archive mounted?")
    example = next(report.example for report in reports if report.example)
    return PrpdError(
        f"No file in {root} is in a known format. It holds "
        f"{some_of([f'{count:,} {kind}' for kind, count in kinds], 8)}, such as {example}. "
        "Export them as CSV, describe raw binary arrays under `layout` in a manifest, or install "
        "a reader for them."
    )
