"""The XML of a handheld UHF, TEV and HFCT detector: a count for each lit cell of its screen."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from functools import partial
from io import BufferedIOBase
from xml.parsers import expat

import numpy as np
from numpy.typing import NDArray

from prpd_batch.errors import RejectedError
from prpd_batch.pd.pulses import RECORD, Block, Pulses
from prpd_batch.pd.units import ARBITRARY
from prpd_batch.readers.protocol import Entry, File, Opener
from prpd_batch.readers.tabular.table import as_counts, evenly, expand, unrecognised

VERSION = 1
_LISTS = ("times", "sample", "quantity")
_CELL_MS = 0.1
_MAX_BYTES = 16 * 2**20
_UNSET_YEAR = 2000


def find(files: Mapping[str, File]) -> Iterator[tuple[File, ...]]:
    return ((file,) for path, file in files.items() if path.lower().endswith(".xml"))


def read(open_file: Opener, files: tuple[File, ...], entry: Entry) -> Pulses:
    with open_file(files[0]) as stream:
        fields = _fields(stream)
    if not fields.keys() & {"device_name", "sweep_rate", *_LISTS}:
        raise unrecognised("it is XML of another kind")
    if missing := [name for name in _LISTS if name not in fields]:
        raise RejectedError("malformed", f"it has no <{missing[0]}>. Export it again.")
    ms, magnitudes, counts = (_numbers(fields, name) for name in _LISTS)
    if not len(ms) == len(magnitudes) == len(counts):
        raise RejectedError(
            "count_mismatch",
            f"it has {len(ms):,} times, {len(magnitudes):,} samples and {len(counts):,} "
            "quantities. Export it again.",
        )
    rates_hz = [entry.frequency_hz] if entry.frequency_hz > 0 else _numbers(fields, "sweep_rate")
    if len(rates_hz) != 1 or not 0 < (frequency_hz := float(rates_hz[0])) < 1e4:
        raise RejectedError("no_phase", "it has no sweep rate. Give the manifest's `frequency`.")
    if ms.min(initial=0) < 0 or ms.max(initial=0) > 1020 / frequency_hz:
        message = f"its times do not lie within one cycle of {frequency_hz:g} Hz."
        raise RejectedError("phase_range", message)
    cells = partial(_blocks, ms, magnitudes, as_counts(counts), frequency_hz)
    return Pulses(
        cells,
        entry.unit if "unit" in entry.stated else ARBITRARY,
        frequency_hz=frequency_hz,
        started=_started(fields),
        sensor=fields.get("antenna", "")[:40],
        instrument=fields.get("device_name", "")[:80],
        # Without sync the lobes are often steady all the same.
        phase_origin_known=fields.get("synchronized", "yes").lower() in ("yes", "true", "1"),
    )


def _fields(stream: BufferedIOBase) -> dict[str, str]:
    """The text of the root's children."""
    parser, path = expat.ParserCreate(), list[str]()
    texts: dict[str, list[str]] = {}

    def start(name: str, _: object) -> None:
        if not path and name != "time":
            raise unrecognised("it is XML of another kind")
        path.append(name)
        if len(path) == 2:
            texts[name] = []

    def refuse_entity(*_: object) -> None:
        raise RejectedError("too_large", "it declares entities, which can expand without bound.")

    parser.StartElementHandler, parser.EndElementHandler = start, lambda _: path.pop()
    parser.CharacterDataHandler = lambda text: texts[path[1]].append(text) if path[1:] else None
    parser.EntityDeclHandler, parser.buffer_text = refuse_entity, True
    data = stream.read(_MAX_BYTES + 1)
    try:
        parser.Parse(data.lstrip(b" \t\r\n"), len(data) <= _MAX_BYTES)
    except (expat.ExpatError, ValueError, LookupError) as error:
        message = f"it is not whole XML ({error}). Is the copy finished?"
        raise RejectedError("malformed", message) from None
    if len(data) > _MAX_BYTES:
        raise RejectedError("too_large", f"it holds more than {_MAX_BYTES >> 20} MB.")
    return {name: " ".join("".join(parts).split()) for name, parts in texts.items()}


def _numbers(fields: Mapping[str, str], name: str) -> NDArray[np.float64]:
    with suppress(ValueError):
        words = fields.get(name, "").replace(",", ".").split()
        if np.isfinite(values := np.fromiter(map(float, words), np.float64)).all():
            return values
    raise RejectedError("not_finite", f"its <{name}> holds what is no number. Export it again.")


def _started(fields: Mapping[str, str]) -> datetime | None:
    with suppress(ValueError):
        moment = datetime.fromisoformat(f"{fields.get('date')} {fields.get('time', '')}".strip())
        return moment if _UNSET_YEAR < moment.year < 2200 else None
    return None


def _blocks(
    ms: NDArray[np.float64],
    magnitudes: NDArray[np.float64],
    counts: NDArray[np.int64],
    frequency_hz: float,
) -> Iterator[Block]:
    for serial, cell in expand(counts):
        records = np.zeros(len(cell), RECORD)
        with np.errstate(over="ignore"):  # binning refuses what became infinite
            records["magnitude"] = magnitudes[cell]
        yield Block(records, (ms[cell] + _CELL_MS * evenly(serial, 1)) * frequency_hz / 1000 % 1)
