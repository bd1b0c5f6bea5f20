"""From a recording's files to its columns and compressed images. It imports no store."""

import json
import socket
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, fields
from io import BufferedIOBase
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from prpd_batch.errors import PrpdError, RejectedError, UsageError
from prpd_batch.ingestion.inventory import Item, item_from_recipe, item_of
from prpd_batch.locations import Location, absolute
from prpd_batch.pd.activity import ImageContext, weigh_images
from prpd_batch.pd.gaps import NO_TRAIN, PulseTrain
from prpd_batch.pd.inputs import LOG_PHASE_BINS, LOG_ROWS, TRAIN_PULSES
from prpd_batch.pd.labels import sources_in
from prpd_batch.pd.locking import sums_by_cycle
from prpd_batch.pd.patterns import Pattern, bin_recording
from prpd_batch.pd.pulses import Pulses, key_of_hash
from prpd_batch.pd.units import UNITS, Scale
from prpd_batch.readers import binary
from prpd_batch.readers.archive import Archive, printable
from prpd_batch.readers.formats import find_file_sets, read_pulses
from prpd_batch.readers.manifest import self_description
from prpd_batch.readers.manifest.cells import parse_unit
from prpd_batch.readers.protocol import Entry, Opener
from prpd_batch.store.packing import compress

_IMAGES = [one.name for one in fields(Pattern) if one.type not in (int, float)]
_SURELY_COULOMBS = 3e-7  # no sensor resolves so few volts, and few discharges are larger
_HELD_BYTES = 2**25  # of a recording's images. With more, it is decoded again to be written
_HEAD_BYTES = (64, 512, 4096, 32_768)

type Compressed = dict[str, bytes]  # one pattern's images
type Windows = Iterable[tuple[NDArray[np.uint32], int]]  # log_counts and log_base


@dataclass(frozen=True)
class Outcome:
    """All that the driver learns of a recording."""

    item: Item
    columns: dict[str, Any]  # of `recordings`; holds `reason` if it is rejected
    patterns: list[dict[str, Any]] = field(default_factory=list)  # their columns
    image_bytes: int = 0
    is_binned: bool = False  # the file held counts, not pulses


class Decoded(NamedTuple):
    outcome: Outcome
    images: list[Compressed]  # none if they were too large to hold: see `visit_images`


def decode_file[T](
    path: Location,
    unit: str | None = None,
    layout: str = "",
    keep: Callable[[Pattern], T] = lambda pattern: pattern,  # type: ignore[assignment, return-value]
) -> tuple[dict[str, Any], list[T]]:
    """One recording, with no store or manifest: its columns of `recordings`, and its patterns.

    `path` is any of its files, and the column `path` is the first. Raises RejectedError.
    """
    folder, _, name = absolute(path).rpartition("/")
    archive = Archive(folder or "/")
    files = archive.siblings(name)
    if name not in files:
        raise UsageError(f"There is no file {path}.")
    file_sets = find_file_sets(files, binary_too=binary.is_described(layout.lower()))
    file_set = next((s for s in file_sets if files[name] in s.files), None)
    if file_set is None:
        raise RejectedError("unrecognised", "no reader knows a file of this name.")
    try:
        stated = parse_unit(unit) if unit else Entry.unit
    except ValueError as error:
        raise UsageError(f"The unit {unit!r} {error}") from None
    entry = Entry(unit=stated, stated=frozenset(["unit"] * bool(unit)), layout=layout.lower())
    try:
        columns, patterns, _ = _bin(archive.open, (), item_of(folder, file_set, entry), keep)
    except OSError as error:
        raise RejectedError("unreadable", f"it cannot be read: {error.strerror}.") from None
    said = json.loads(columns["self_description"] or "{}")
    columns["phase_reference"] = said.get("phase_reference", Entry.phase_reference)
    return columns | {"path": f"{folder}/{file_set.path}", "format": file_set.reader}, patterns


def pulse_trains_again(
    root: str, reading: str, content: str, windows: Collection[int]
) -> dict[int, PulseTrain]:
    """Of a stored recording, given its columns. None, unless its files still hold `content`."""

    def keep(pattern: Pattern) -> tuple[int, PulseTrain]:
        return pattern.window, pattern.pulse_train if pattern.window in windows else NO_TRAIN

    try:
        columns, trains, _ = _bin(Archive(root).open, (), item_from_recipe(reading), keep)
    except Exception:  # zips, remote file systems and parsers each have their own
        return {}
    return {w: train for w, train in trains if train.size} if columns["hash"] == content else {}


def same_start(one: int, other: int, up_to_bytes: int | None) -> bool:
    """Whether two files with these head keys begin alike, as far as both go."""
    parts = np.array([one, other], np.uint64).view(np.uint16).reshape(2, -1)
    parts = parts[:, np.array(_HEAD_BYTES) <= (up_to_bytes or _HEAD_BYTES[-1])]
    return bool(((parts[0] == parts[1]) | (parts == 0).any(axis=0)).all())


def decode(archive: Archive, scales: Sequence[Scale], item: Item) -> Decoded:
    """Never fails for a fault of the files: that becomes its outcome."""
    if item.fault:
        return _rejected(item, item.fault.reason, item.fault.message)
    try:
        try:
            decoded = _read(archive, scales, item)
        except RejectedError as error:
            decoded = _rejected(item, error.reason, error.message)
        if any(map(archive.has_changed, item.file_set.files)):
            message = "it changed while it was read. The next run will retry it."
            return _rejected(item, "changing", message)
    except Exception as error:  # zips, remote file systems and parsers each have their own
        try:
            archive.require()
        except PrpdError as lost:
            raise PrpdError(f"On {socket.gethostname()}: {lost}") from error
        cause = getattr(error, "strerror", None) or repr(error)
        return _rejected(item, "unreadable", f"it cannot be read: {cause}.")
    return decoded


def decode_all(archive: Archive, scales: Sequence[Scale], items: list[Item]) -> list[Decoded]:
    return [decode(archive, scales, item) for item in items]


def visit_images(
    archive: Archive,
    decoded: Decoded,
    wanted: Collection[int],
    take: Callable[[Compressed], object],
) -> None:
    """Hand over the images of these of its patterns, in order and one pattern at a time."""
    (outcome, images), numbers = decoded, count()
    if images:
        for number in sorted(wanted):
            take(images[number])
        return

    def keep(pattern: Pattern) -> None:
        if next(numbers) in wanted:
            take(_compressed(pattern, outcome.item))

    values = {row["charge_scale"] for row in outcome.patterns}  # given these, it makes one pass
    scales = [Scale(value, outcome.columns["unit"]) for value in values]
    try:
        columns, _, _ = _bin(archive.open, scales, outcome.item, keep)
    except RejectedError:
        columns = {}
    require_same(Outcome(outcome.item, columns), outcome.columns["hash_key"])


def require_same(outcome: Outcome, hash_key: int) -> None:
    if outcome.columns.get("hash_key") != hash_key:
        raise PrpdError(f"{outcome.item.file_set.path} changed while it was read. Run again.")


def rehearse() -> None:
    """Load the kernels that a recording meets last, or compile them for all processes."""
    image = np.ones((LOG_ROWS, LOG_PHASE_BINS), np.uint32)
    weigh_images([image], [0], [1.0], ImageContext(0))
    one = np.zeros(1, np.int64)
    sums_by_cycle(one, one, one, image == 0)


def _read(archive: Archive, scales: Sequence[Scale], item: Item) -> Decoded:
    size = 0

    def pack(pattern: Pattern) -> tuple[dict[str, Any], Compressed]:
        nonlocal size
        size *= bool(pattern.window)  # a second pass starts afresh
        images = _compressed(pattern, item) if size <= _HELD_BYTES else {}
        size += sum(map(len, images.values()))
        return {name: cell for name, cell in vars(pattern).items() if name not in _IMAGES}, images

    lead = item.file_set.files[0]
    with archive.open(lead) as stream:  # the reader takes it over, which saves a remote request
        head_key, unused = _head_key(stream), {lead: stream}
        columns, patterns, is_binned = _bin(
            lambda file: unused.pop(file, None) or archive.open(file),
            *(scales or item.scales, item, pack),
        )
    columns["head_key"] = head_key
    rows, images = map(list, zip(*patterns, strict=True))
    images *= all(images)
    held = sum(len(chunk) for chunks in images for chunk in chunks.values())
    return Decoded(Outcome(item, columns, rows, held, is_binned), images)


def _head_key(stream: BufferedIOBase) -> int:
    """Sixteen bits, never 0, for each of the first lengths that the file reaches."""
    head = stream.read(_HEAD_BYTES[-1])
    stream.seek(0)
    digests = [
        xxhash.xxh3_64_intdigest(head[:n]) % 0xFFFF + 1 for n in _HEAD_BYTES if n <= len(head)
    ]
    return sum(part << 16 * at for at, part in enumerate(digests))


def _bin[T](
    open_file: Opener, scales: Sequence[Scale], item: Item, keep: Callable[[Pattern], T]
) -> tuple[dict[str, Any], list[T], bool]:
    """The columns, what `keep` makes of each pattern, and whether the file held counts."""
    files, entry = item.file_set.files, item.entry
    pulses = read_pulses(open_file, item.file_set, entry)
    unit = UNITS[pulses.unit][0]
    asked, listed = (
        [s.value for s in some if s.unit == unit] for some in (scales, entry.charge_scales)
    )
    binned = bin_recording(
        pulses,
        scales=asked or listed,
        phase_offset_deg=entry.phase_offset_deg,
        duration_s=entry.duration_s,
        keep=keep,
    )
    is_assumed = not (pulses.unit_is_stated or pulses.full_scale > 0 or "unit" in entry.stated)
    if is_assumed and pulses.unit == "C" and binned.quantities.largest > _SURELY_COULOMBS:
        _refuse_volts(pulses)
    content = binned.hash
    if not binned.quantities.pulses:  # empty recordings are not copies of each other
        content = xxhash.xxh3_128_hexdigest(ascii((files[0].path, files[0].mtime_ns)).encode())
    columns = vars(binned.quantities) | {
        "hash": content,
        "hash_key": key_of_hash(content),
        "self_description": self_description(pulses),
        "message": printable(" ".join(pulses.notes)),
        "unit": unit,
        "duration_s": binned.duration_s,
        "duration_source": "manifest" if entry.duration_s > 0 else pulses.duration_source,
        "frequency_hz": pulses.frequency_hz,
        "phase_source": pulses.phase_source,
        "sync_fault": binned.sync_fault,
        **binned.timing,
    }
    return columns, binned.patterns, pulses.full_scale > 0


def _refuse_volts(pulses: Pulses) -> None:
    typical = np.median(abs(next(pulses.blocks()).records["magnitude"]))
    if typical > _SURELY_COULOMBS:
        raise RejectedError(
            "not_coulombs",
            f"its magnitudes (typically {typical:.1g}) could be volts as well as coulombs. "
            "Give their `unit` in the manifest.",
        )


def _compressed(pattern: Pattern, item: Item) -> Compressed:
    """Pulses are kept only if training can use them. An image that is left out reads as zeros."""
    images, train = {name: getattr(pattern, name) for name in _IMAGES}, pattern.pulse_train
    teaches = bool(item.entry.labels) and len(sources_in(item.entry.labels)) < 2
    if teaches and train.size:
        images["pulse_train"] = np.pad(train, ((0, 0), (0, TRAIN_PULSES - train.shape[1])))
    left_out = {"pulse_train": not (teaches and train.size), "gaps": not pattern.timed_pulses}
    return {name: b"" if left_out.get(name) else compress(images[name]) for name in images}


def _rejected(item: Item, reason: str, message: str) -> Decoded:
    return Decoded(Outcome(item, {"reason": reason, "message": message}), [])
