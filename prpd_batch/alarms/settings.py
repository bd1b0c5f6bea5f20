"""The weights and thresholds of the alarm rules, as catalog.yaml gives them."""

import re
from collections.abc import Mapping
from typing import Annotated

import msgspec

_Weight = Annotated[float, msgspec.Meta(ge=0, le=1)]
_Count = Annotated[int, msgspec.Meta(ge=1, le=1000)]
_Factor = Annotated[float, msgspec.Meta(gt=1, le=1e6)]
_Days = Annotated[float, msgspec.Meta(ge=0, le=36_500)]

# A key is a whole class, or a word that the names of a site's own classes may contain.
DEFAULT_WEIGHTS = {
    "particle_sf6": 1.0,
    "particle": 0.9,
    **dict.fromkeys(["point", "protrusion", "needle", "tree"], 0.8),
    **dict.fromkeys(["void", "cavity", "internal", "surface"], 0.6),
    # Corona is harmless in air alone.
    **dict.fromkeys(["sf6", "oil"], 0.6),
    **dict.fromkeys(["floating_sf6", "floating"], 0.5),
    "corona": 0.15,
    "unknown": 0.6,
    "undiagnosed": 0.6,
    "no_signal": 0.5,
    "phase_unreliable": 0.5,
    "too_little": 0.4,
    "overdue": 0.4,
    "clipped": 0.2,
}


def has_word(name: str, word: str) -> bool:
    """`free particles` has the word `particle`, but `corona_coil` does not have `oil`."""
    return bool(re.search(rf"(?<![^\W\d_]){re.escape(word)}(s|es|ing)?(?![^\W\d_])", name))


class Quorum(msgspec.Struct, frozen=True):
    """Seen in so many of so many consecutive recordings."""

    seen: _Count
    of: _Count

    def __post_init__(self) -> None:
        if self.seen > self.of:
            raise ValueError("`seen` cannot be more than `of`")


class AlarmSettings(msgspec.Struct, frozen=True):
    weights: Mapping[str, _Weight] = {}  # added to DEFAULT_WEIGHTS
    default_weight: _Weight = 0.6
    confirm: Quorum = Quorum(2, 4)
    confirm_days: _Days = 14.0  # where recordings are further apart, one sighting is enough
    certain: _Weight = 0.999  # as is one with this probability
    persistent: Quorum = Quorum(5, 6)
    new_days: _Days = 30.0
    clear_recordings: _Count = 6
    clear_days: _Days = 7.0
    growth_factor: _Factor = 2.0
    outlier_factor: _Factor = 3.0  # times the 90th percentile of like assets
    outlier_peers: _Count = 8
    overdue_factor: _Factor = 3.0  # times the channel's usual interval
    overdue_days: _Days = 365.0  # for a channel with no usual interval yet
    clipped_share: _Weight = 0.05

    def weight(self, name: str) -> float:
        """That of the name itself, else of the gravest word in it, else the default."""
        weights = DEFAULT_WEIGHTS | {key.lower(): value for key, value in self.weights.items()}
        words = [name] if name in weights else [word for word in weights if has_word(name, word)]
        return max((weights[word] for word in words), default=self.default_weight)
