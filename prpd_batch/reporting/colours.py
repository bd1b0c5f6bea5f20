"""One colour for each source and for each count, the same on every page and plot."""

from collections.abc import Sequence
from zlib import crc32

from prpd_batch.alarms.records import UNCHECKED, UNKNOWN
from prpd_batch.pd.labels import NO_PD

INK = "#1c2733"
# Five of Okabe and Ito's colours, which stay apart for colour-blind readers, then other hues.
_PALETTE = (
    *("#0072b2", "#e69f00", "#009e73", "#c62828", "#e88ac0"),
    *("#8a8a00", "#7b3294", "#7a4a2b", "#9bd62e", "#ff6d3a"),
)
_FIXED = {NO_PD: "#c3cad2", UNKNOWN: INK, UNCHECKED: INK}
# By the fewest pulses in a cell that take it. One fixed scale lets any two patterns be compared.
_COUNTS = (1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 10_000)
_SHADES = "#4353c8 #3f8efc #1ac7c2 #3fdd63 #b5de2b #f9c932 #fb8d24 #e94d0d #b91e02 #7a0403 #2b0000"
COUNT_COLOURS = dict(zip(_COUNTS, _SHADES.split(), strict=True))


def colour(source: str, classes: Sequence[str]) -> str:
    """`classes` are the model's. A source that it lacks gets a colour from its name."""
    position = classes.index(source) if source in classes else crc32(source.encode())
    return _FIXED.get(source, _PALETTE[position % len(_PALETTE)])
