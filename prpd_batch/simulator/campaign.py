"""The plan of a labelled archive: which specimens are recorded, where, when and for what use."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import PurePosixPath

import numpy as np

from prpd_batch.pd.labels import NO_PD, sources_in
from prpd_batch.simulator.exports import export_path
from prpd_batch.simulator.instrument import Recording, record_in_laboratory
from prpd_batch.simulator.specimens import SOURCES, Specimen, draw_specimen

PAPER_MIXTURES = (
    "corona_air+particle_sf6",
    "corona_air+point_sf6",
    "particle_sf6+point_sf6",
    "corona_air+particle_sf6+point_sf6",
)
# A source of nanocoulombs with one of picocoulombs, which no linear scale shows together.
WIDE_MIXTURES = (
    "corona_air+floating_sf6",
    "corona_air+point_oil",
    "floating_sf6+particle_sf6",
    "floating_sf6+point_sf6",
    "particle_oil+point_oil",
)
# The first six are the paper's Table 1.
_CHARGE_SCALES = {
    "corona_air": "100pC+200pC+250pC+500pC+1000pC",
    "floating_sf6": "70nC+100nC+200nC",
    "particle_oil": "200pC+300pC+350pC",
    "particle_sf6": "70pC+150pC+250pC",
    "point_oil": "10nC+50nC+100nC",
    "point_sf6": "20pC+50pC+100pC+200pC",
    "surface": "500pC+1nC+2nC",
    "void": "200pC+500pC+1nC",
    NO_PD: "20pC+200pC+50nC",
    **dict.fromkeys(PAPER_MIXTURES, "100pC+200pC+250pC"),
    **dict.fromkeys(WIDE_MIXTURES, "100pC+250pC+70nC"),
}
_ASSETS = {
    "sf6": ("gis-bay-1", "gis-bay-2", "gis-bay-3"),
    "oil": ("transformer-1", "transformer-2"),
    "solid": ("cable-1", "cable-2"),
}
_FIRST_DAY = datetime(2025, 1, 6, 8)
# For each label set at size 1: (split, specimens, recordings of each).
_SINGLE_SOURCE = (("train", 14, 2), ("test", 6, 1))
_MIXTURE = (("test", 6, 1),)


@dataclass(frozen=True)
class PlannedRecording:
    """One planned recording."""

    path: PurePosixPath
    asset: str
    medium: str
    labels: str
    group: str  # names the specimens, which a split must keep together
    split: str
    specimens: tuple[Specimen, ...]
    seed: int

    def record(self) -> Recording:
        return record_in_laboratory(self.specimens, np.random.default_rng(self.seed))

    def manifest_row(self) -> dict[str, str]:
        return {
            "path": str(self.path),
            "asset": self.asset,
            "medium": self.medium,
            "labels": self.labels,
            "group": self.group,
            "split": self.split,
            "charge_scale": _CHARGE_SCALES[self.labels],
        }


def plan_campaign(seed: int, size: float) -> list[PlannedRecording]:
    """Single sources to train on, and unseen specimens, alone and mixed, to test on."""
    rng = np.random.default_rng(seed)
    planned: list[PlannedRecording] = []
    for labels, split, group, recordings in _groups(size):
        sources = sorted(sources_in(labels))
        specimens = tuple(draw_specimen(source, rng) for source in sources)
        medium = str(rng.choice(_possible_media(sources)))
        asset = str(rng.choice(_ASSETS[medium]))
        day, older = int(rng.integers(180)), rng.random() < 0.2
        for _ in range(recordings):
            # The running number keeps every path distinct.
            time = _FIRST_DAY + timedelta(days=day, seconds=len(planned))
            path = export_path(asset, time, older=older)
            own_seed = int(rng.integers(2**63))
            planned.append(
                PlannedRecording(path, asset, medium, labels, group, split, specimens, own_seed)
            )
    return planned


def _groups(size: float) -> Iterator[tuple[str, str, str, int]]:
    for labels in (*SOURCES, NO_PD, *PAPER_MIXTURES, *WIDE_MIXTURES):
        for split, specimens, recordings in _MIXTURE if "+" in labels else _SINGLE_SOURCE:
            fewest = 2 if split == "train" else 1
            for number in range(1, max(round(specimens * size), fewest) + 1):
                yield labels, split, f"{labels}-{split}-{number}", recordings


def _possible_media(sources: list[str]) -> list[str]:
    if {"void", "surface"} & set(sources):
        return ["solid"]
    named = [medium for medium in _ASSETS if any(s.endswith(medium) for s in sources)]
    return named or list(_ASSETS)
