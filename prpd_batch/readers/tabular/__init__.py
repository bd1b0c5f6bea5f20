"""A table of numbers, from whatever file, as pulses: it is a pulse list or a count matrix."""

from dataclasses import replace

from prpd_batch.pd.pulses import Pulses
from prpd_batch.readers.protocol import Entry
from prpd_batch.readers.tabular import matrix, pulse_list
from prpd_batch.readers.tabular.layout import parse_layout
from prpd_batch.readers.tabular.table import Table


def interpret(table: Table, entry: Entry) -> Pulses:
    layout = parse_layout(entry.layout)
    is_matrix = layout.matrix or (len(layout.columns) <= 2 and matrix.looks_like_one(table))
    pulses = (matrix.read if is_matrix else pulse_list.read)(table, layout, entry)
    return replace(pulses, started=table.started)
