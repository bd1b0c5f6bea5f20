"""A table of numbers, from whatever file, as pulses: a pulse list, a count matrix or PRPS."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

from prpd_batch.errors import RejectedError, some_of
from prpd_batch.pd.pulses import Pulses
from prpd_batch.readers.protocol import Entry
from prpd_batch.readers.tabular import matrix, pulse_list
from prpd_batch.readers.tabular.layout import AmbiguousError, parse_layout
from prpd_batch.readers.tabular.table import Table, joined


def interpret(tables: Iterator[Table], entry: Entry, path: str) -> Pulses:
    """`tables` are consecutive rows of the file at `path`, all with the same columns."""
    first, layout = next(tables), parse_layout(entry.layout)
    is_grid = layout.matrix or layout.prps
    if layout.prps and pulse_list.is_headed(first):  # a row for a whole folder
        is_grid = False
    elif not is_grid and len(layout.columns) <= 2:
        is_grid = matrix.looks_like_one(first)
    try:
        if is_grid:
            pulses = matrix.read(joined(chain([first], tables)), layout, entry)
        else:
            pulses = pulse_list.read(first, tables, layout, entry)
    except RejectedError as error:
        message = error.message
        if error.reason in ("ambiguous_layout", "no_phase", "unrecognised") and any(first.names):
            message += f" Its headings are {some_of([repr(n[:40]) for n in first.names], 8)}."
        if isinstance(error, AmbiguousError):
            message += f" Under the header `path,layout` the line is: {path},{error.layout}"
        raise RejectedError(error.reason, message) from None
    return replace(pulses, started=pulses.started or first.started)
