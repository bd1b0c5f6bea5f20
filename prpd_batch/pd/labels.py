"""Label sets as text: `corona+void`, `none` for no PD, empty for unlabelled."""

from collections.abc import Iterable

NO_PD = "none"


def sources_in(labels: str) -> frozenset[str]:
    """The discharge sources that a label names; none for `none` and for an empty label."""
    return frozenset(labels.split("+")) - {"", NO_PD}


def join_labels(names: Iterable[str]) -> str:
    return "+".join(sorted(names))
