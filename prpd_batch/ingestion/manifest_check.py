"""Telling a manifest that was lost, emptied or cut short from one that was edited."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import xxhash
from numpy.typing import ArrayLike

from prpd_batch.errors import UsageError
from prpd_batch.locations import is_local
from prpd_batch.readers.archive import Archive, Folder, printable
from prpd_batch.readers.decoding import decode
from prpd_batch.readers.manifest import is_manifest, manifest_file
from prpd_batch.readers.manifest.names import read_names
from prpd_batch.readers.manifest.rows import Manifest, parse_manifest
from prpd_batch.readers.manifest.sheet import DamagedManifestError, is_workbook, read_bytes
from prpd_batch.store.recordings import RECORDINGS, census, in_state
from prpd_batch.store.snapshot import Snapshot

_CHECKPOINTS, _LAST_LINE, _PATHS_AT_ONCE = 32, 500, 100_000
_DEFAULT_READING = (
    '{"unit": "C", "phase_offset_deg": 0.0, "charge_scales": [], "duration_s": NaN, '
    '"layout": "", "medium": ""}]'
)

type Outline = dict[str, Any]


@dataclass(frozen=True)
class CheckedManifest:
    trusted: Manifest | None = None
    outline: Outline | None = None  # by which a later run knows it; None if it says nothing
    fault: str = ""  # why what the store knows must not be replaced tonight


def check_manifest(archive: Archive, skip: str, known: Snapshot | None) -> CheckedManifest:
    """`known` is the store as it stands, if there is one, and `skip` its place."""
    archive.require()
    file = manifest_file(archive.at_root(is_manifest))
    root, failure = printable(archive.root), None
    outlines = known.attrs(RECORDINGS.path).get("manifests", {}) if known else {}
    state = "is missing"
    if file:
        try:
            data = read_bytes(archive.open, file)
            lines = [] if is_workbook(data) else decode(data).splitlines(keepends=True)
            if _is_cut(lines, outlines.get(root)):
                raise DamagedManifestError(
                    f"{file.path} is cut short. If the rows were removed on purpose, "
                    "add the line `# end` after the last."
                )
            manifest = parse_manifest(file.path, data)
        except DamagedManifestError as error:
            state, failure = f"is damaged ({str(error).rstrip('.')})", error
        else:
            if any(row.path and not row.path.startswith("#") for row in manifest.rows):
                says_something = any(row.values for row in manifest.rows)
                return CheckedManifest(manifest, _outline(lines) if says_something else None)
            state = "has no rows"

    if outlines[root] is None if root in outlines else not _was_described(known, archive, skip):
        if failure:
            raise UsageError(str(failure))
        return CheckedManifest()
    return CheckedManifest(
        fault=f"The manifest of {root} {state}. All that it said of stored recordings is kept, "
        "and new or changed files wait until it is restored. To go without a manifest on "
        "purpose, leave a manifest.csv of two lines: `path`, and `*`."
    )


def remember_manifest(snapshot: Snapshot, root: str, manifest: CheckedManifest) -> None:
    outlines = snapshot.attrs(RECORDINGS.path).get("manifests", {})
    if not manifest.fault and outlines.get(root, "never seen") != manifest.outline:
        snapshot.set_attrs(RECORDINGS.path, {"manifests": outlines | {root: manifest.outline}})


def _outline(lines: list[str]) -> Outline:
    step = max(1, len(lines) // _CHECKPOINTS)
    return {
        "lines": len(lines),
        "last_line": "".join(lines[-1:])[:_LAST_LINE],
        "step": step,
        "digests": _digests(lines, step),
    }


def _digests(lines: list[str], step: int) -> list[str]:
    ends = range(step, len(lines) + 1, step)
    return [
        xxhash.xxh32_hexdigest("".join(lines[end - step : end]).encode(errors="replace"))
        for end in ends
    ]


def _is_cut(lines: list[str], earlier: Outline | None) -> bool:
    """Whether these are the start of the earlier lines, and end as an edit seldom does."""
    if not earlier or len(lines) < 2 or len(lines) > earlier["lines"]:
        return False
    last, lost = lines[-1], earlier["lines"] - len(lines)
    is_whole = last.endswith(("\n", "\r"))
    digests = _digests(lines if is_whole else lines[:-1], earlier["step"])
    if last.startswith("#") or digests != earlier["digests"][: len(digests)]:
        return False
    if is_whole:
        return bool(lost > 1 and lost >= len(lines) - 1)  # half of its rows, or more
    was = earlier["last_line"]
    if lost:
        return bool(lost > 1 or was.endswith(("\n", "\r")))
    return bool(was.endswith(("\n", "\r")) and was.startswith(last) and was.rstrip() != last)


def _was_described(known: Snapshot | None, archive: Archive, skip: str) -> bool:
    """With no outline: whether its rows hold what only a manifest can say."""
    if known is None:
        return False
    outlines, counts = known.attrs(RECORDINGS.path).get("manifests", {}), census(known)
    root, counts = printable(archive.root), counts[counts["state"].isin(["stored", "copy"])]
    # The archive may be one of the store's, moved or mounted somewhere else.
    gone = [
        other
        for other in counts["archive"].unique()
        if outlines.get(other, True) and is_local(other) and not os.path.lexists(other)
    ]
    own = RECORDINGS.chunk_at(known, counts["chunk"][counts["archive"] == root])
    moved = _rows_with_its_paths(known, archive, skip) if gone else ()
    return any(_says_more(known, rows, [root]) for rows in own) or any(
        _says_more(known, rows, gone) for rows in moved
    )


def _rows_with_its_paths(known: Snapshot, archive: Archive, skip: str) -> Iterator[ArrayLike]:
    pending = [Folder()]
    while pending:
        listing = archive.list(skip, pending, enough=_PATHS_AT_ONCE, largest=_PATHS_AT_ONCE)
        yield RECORDINGS.find(known, "path", list(map(printable, listing.files)))
        pending = listing.pending


def _says_more(known: Snapshot, among: ArrayLike, archives: list[str]) -> bool:
    """Whether these archives' rows say more than their names do."""
    names = ["archive", "path", "asset", "channel", "time_source", "timezone", "origin", "reading"]
    names += ["labels", "label_source", "group", "split"]
    rows = RECORDINGS.read(known, names, in_state(known, among, "stored", "copy"))
    rows = rows[rows["archive"].isin(archives)]
    named = read_names(rows["path"].tolist())
    return any(
        (row.asset, row.group, row.split, row.origin) != (name.asset, name.asset, "", "measured")
        or (row.labels and row.label_source == "manifest")
        or row.time_source == "manifest"
        or (row.timezone != "UTC" and not (name.moment and name.moment.tzinfo))
        or not str(row.reading).endswith(_DEFAULT_READING)
        or (row.channel != name.channel and str(row.channel).lower() not in str(row.path).lower())
        for row, name in zip(rows.itertuples(), named, strict=True)
    )
