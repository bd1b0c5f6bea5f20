"""One colour for each source, the same on every page and plot."""

from collections.abc import Sequence
from zlib import crc32

from prpd_batch.alarms.records import UNCHECKED, UNKNOWN
from prpd_batch.pd.labels import NO_PD

INK = "#1c2733"
# Okabe and Ito's colours, which stay apart for colour-blind readers, then four more.
_PALETTE = (
    *("#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9"),
    *("#7b3294", "#8c564b", "#999933", "#332288"),
)
_FIXED = {NO_PD: "#c3cad2", UNKNOWN: INK, UNCHECKED: INK}


def colour(source: str, classes: Sequence[str]) -> str:
    """`classes` are the model's. A source that it lacks gets a colour from its name."""
    position = classes.index(source) if source in classes else crc32(source.encode())
    return _FIXED.get(source, _PALETTE[position % len(_PALETTE)])
