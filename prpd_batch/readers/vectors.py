"""A pulse list saved as one vector a file: `x_amplitude.csv`, `x_phase.csv` and `x_time.csv`."""

import re
from collections.abc import Iterator, Mapping
from datetime import datetime

import numpy as np
from numpy.typing import NDArray

from prpd_batch.errors import RejectedError
from prpd_batch.pd.pulses import Pulses
from prpd_batch.readers import arrays, text
from prpd_batch.readers.decoding import DELIMITERS, find_delimiter, split
from prpd_batch.readers.manifest.stamps import stamp_above
from prpd_batch.readers.protocol import Entry, File, Opener
from prpd_batch.readers.tabular import interpret
from prpd_batch.readers.tabular.dialect import count_numbers
from prpd_batch.readers.tabular.layout import is_unit, meaning_of
from prpd_batch.readers.tabular.table import Table, check_size

VERSION = 1
_ROLE = re.compile(
    r"(?:(?<![a-z])|(?-i:(?<=[a-z])(?=[A-Z])))"
    # Q1 and T1 are a breaker and a transformer.
    r"(?:(?P<magnitude>amplitudes?|ampl?s?|magnitudes?|mags?|charges?|q(?![-_ ]?\d))"
    r"|(?P<phase>phases?|phi|ph|angles?)|(?P<time>times?|timestamps?|ti|t(?![-_ ]?\d)))"
    r"(?P<unit>[-_ ][(\[]?(?:[pn]c|[muµ]?v|db(?:m|[muµ]v)?|deg|rad|[munµ]?s)[)\]]?)?(?![a-z])",
    re.IGNORECASE,
)
_NO_VALUE = re.compile(r"\n0\t(?:#.*)?\t0(?=\n|$)")  # a comment or an empty line, once padded
_VALUE = re.compile(r"[-+\N{MINUS SIGN}]?[.,]?\d")
_ORDER = ("magnitude", "phase", "time")


def find(files: Mapping[str, File]) -> Iterator[tuple[File, ...]]:
    sets: dict[tuple[str, str, str], dict[str, File]] = {}
    for path, file in files.items():
        folder, _, name = path.rpartition("/")
        if name.lower().endswith((*text.SUFFIXES, ".npy", ".dat")):
            for found in _ROLE.finditer(name):
                key = folder, name[: found.start()].lower(), name[found.end() :].lower()
                sets.setdefault(key, {})[_role(found)] = file
    for by_role in sets.values():
        if "magnitude" in by_role and len(by_role) > 1:
            yield tuple(by_role[role] for role in _ORDER if role in by_role)


def read(open_file: Opener, files: tuple[File, ...], entry: Entry) -> Pulses:
    short = [file.path.rpartition("/")[2] for file in files]
    names, columns, started = [], [], None
    for file, name, other in zip(files, short, [*short[1:], short[0]], strict=True):
        # The word that tells it from its fellows.
        words = list(_ROLE.finditer(name))
        found = next((w for w in words if not other.startswith(name[: w.end()])), words[-1])
        try:
            heading, values, stamp = _vector(open_file, file, _role(found))
        except RejectedError as error:
            reason = "malformed" if error.reason == "unrecognised" else error.reason
            raise RejectedError(reason, f"as for {name}, {error}") from None
        headed = meaning_of(heading := f"{_role(found)} {heading}")
        has_unit = headed.role == _role(found) and (headed.unit or headed.strange_unit)
        names.append(heading if has_unit else f"{_role(found)} {found['unit'] or ''}")
        columns.append(values)
        started = started or stamp
    if len({len(values) for values in columns}) > 1:
        sizes = ", ".join(f"{n} has {len(v):,}" for n, v in zip(short, columns, strict=True))
        raise RejectedError("count_mismatch", f"{sizes} values. Is the copy finished?")
    table = Table(names, columns, np.arange(len(columns[0])) + 1, started)
    return interpret(iter([table]), entry, files[0].path)


def _role(found: re.Match[str]) -> str:
    return next(role for role in _ORDER if found[role])


def _vector(
    open_file: Opener, file: File, role: str
) -> tuple[str, NDArray[np.float64], datetime | None]:
    """Its heading, its values, and the first of them if they are stamps."""
    check_size(file.size)
    with open_file(file) as stream:
        if file.path.lower().endswith(".npy"):
            array = arrays.load_npy(stream.read())
            if array.dtype.kind not in "iuf" or array.size not in (*array.shape, 1):
                raise _not_one_vector()
            return "", array.astype(np.float64).ravel(), None
        lines = "".join(text.pieces_of(stream, file)).rstrip().split("\n")
    if len(lines) <= 2 and _VALUE.match(lines[-1].lstrip(' "')):  # a row, not a column
        delimiter = find_delimiter([lines[-1][:1000]], count_numbers, DELIMITERS)
        lines[-1:] = lines[-1].split(delimiter.strip() or None)
    if any(count_numbers(split(line, ",")) > 2 for line in lines[:50]):
        raise _not_one_vector()
    cells = [line.strip(' \t,;"') for line in lines]
    first = next((at for at, cell in enumerate(cells) if _VALUE.match(cell)), len(cells))
    above, cells = [cell for cell in cells[:first] if cell], cells[first:]
    heading = " ".join(above[-2:] if above and is_unit(above[-1]) else above[-1:])
    if not cells:
        return heading, np.empty(0), None
    # With a column of numbers on each side, it is a table like any other.
    body = _NO_VALUE.sub("\n", "\n0\t" + "\t0\n0\t".join(cells) + "\t0")
    from prpd_batch.readers.tabular.delimited import read_tables  # and with it pandas

    table = next(read_tables(iter([f"a\t{role}\tb{body}\n"])))
    if len(table.columns) != 3:
        raise _not_one_vector()
    values = table.columns[1]
    if values.dtype == object or not np.isfinite(values).all():
        at = 0 if values.dtype == object else int(np.isfinite(values).argmin())
        message = f"it has no finite number in row {first + table.lines[at] - 1}. Correct the row."
        raise RejectedError("not_finite", message)
    return heading, values, table.started or stamp_above(above)


def _not_one_vector() -> RejectedError:
    return RejectedError(
        "malformed",
        "it is named as one vector of a pulse list, but holds something else. "
        "If it is a recording of its own, rename it.",
    )
