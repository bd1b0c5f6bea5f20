"""Label sets as text: `corona+void`, `none` for no PD, empty for unlabelled."""

import re
from collections.abc import Iterable
from contextlib import suppress

NO_PD = "none"

# Each is matched with its spaces, hyphens and underscores taken out.
_HEALTHY = re.compile(
    r"none|(no|non|not|without)(pd|partialdischarges?|discharges?|defects?|faults?)|pdfree"
    r"|healthy|normal|ok|good|clean|emi|disturbances?|interferences?"
    r"|(background|external)?noise(only)?|background"
)
_STATUS = re.compile(
    r"pd|partialdischarge|active|nosignal|phaseunreliable|undiagnosed|overdue|clipped|outlier"
    r"|rejected|unrecogni[sz]ed|toolittle|inconclusive|true|false|yes|no"
)
_PLACEHOLDER = re.compile(
    r"labels?|class|todo|tb[acd]|fixme|x{3,}|unknown|unlabell?ed|unclassified|unsure|unclear"
    r"|uncertain|undefined|pending|n/?a|nan|null|\W*|.*\?.*|<.*>|\{.*\}|\$.*"
)


class NotALabelError(ValueError):
    """A status or a placeholder, which says nothing of the source."""


def sources_in(labels: str) -> frozenset[str]:
    """The discharge sources that a label names; none for `none` and for an empty label."""
    return frozenset(labels.split("+")) - {"", NO_PD}


def join_labels(names: Iterable[str]) -> str:
    return "+".join(sorted(names))


def label_names(text: str) -> list[str]:
    """The names in a label, as they are spelled there."""
    return [name for part in re.split(r"[+,;&|]", text) if (name := part.strip())]


def parse_labels(text: str) -> str:
    """`Void + corona` as `corona+void`. A ValueError goes on from the text: "'x' is ..."."""
    words = {name: re.sub(r"[-_\s]", "", name) for name in label_names(text.lower())}
    for name, word in words.items():
        if _STATUS.fullmatch(word) or _PLACEHOLDER.fullmatch(word):
            kind = "a status" if _STATUS.fullmatch(word) else "a placeholder"
            subject = f"holds {name!r}, which is" if len(words) > 1 else "is"
            raise NotALabelError(
                f"{subject} {kind}, not a source of discharge. "
                f"Name the source, such as void or corona+void, or give {NO_PD} for no PD."
            )
    sources = {name for name, word in words.items() if not _HEALTHY.fullmatch(word)}
    # Noise beside a source is no contradiction, but "healthy" is.
    others = " ".join(words[name] for name in words.keys() - sources)
    if sources and re.sub(r"\w*(noise|interference|disturbance|background|emi)\w*| ", "", others):
        raise ValueError(f"names a source together with {NO_PD}. Keep one or the other.")
    return join_labels(sources) or (NO_PD if words else "")


def labels_or_blank(text: str) -> str:
    """What the text means, or nothing if it names no source."""
    with suppress(ValueError):
        return parse_labels(text)
    return ""
