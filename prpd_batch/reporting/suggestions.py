"""The recordings whose labels would help most."""

from dataclasses import dataclass
from operator import attrgetter

import numpy as np

from prpd_batch.alarms.assessment import Assessment
from prpd_batch.model.families import representatives, telling_members
from prpd_batch.store.diagnoses import read_diagnoses
from prpd_batch.store.families import NEW, family_count
from prpd_batch.store.recordings import RECORDINGS, own_labels_in, read_recordings

_SUGGESTED = 10
_DOUBT = 0.1


@dataclass(frozen=True)
class Suggestion:
    recording: int
    path: str
    asset: str
    why: str


def worth_labelling(assessment: Assessment) -> list[Suggestion]:
    """Recordings with no label of their own: first by their families, then one an asset."""
    snapshot = assessment.evidence.snapshot
    whys = _by_family(assessment) if family_count(snapshot) else {}
    if len(whys) < _SUGGESTED:
        whys |= {row: why for row, why in _by_asset(assessment).items() if row not in whys}
    about = RECORDINGS.read(snapshot, ["path", "asset"], list(whys)[:_SUGGESTED])
    return [Suggestion(row, path, asset, whys[row]) for row, path, asset in about.itertuples()]


def _by_family(assessment: Assessment) -> dict[int, str]:
    """Large families with no label, what fits none, and members that may be labelled wrongly."""
    table = telling_members(assessment.evidence.snapshot, assessment.basis.model)
    nearest, table = representatives(table).drop(NEW, errors="ignore"), table[~table["own"]]
    bare = table[table["labels"] == ""].groupby("family")["rows"].sum()
    whys = {
        row: f"it stands for {bare[number]:,} unlabelled recordings (`--family {number}`)"
        for number, row in zip(nearest.index.tolist(), nearest.tolist(), strict=True)
        if number in bare.index and row in table.index
    }
    new = table["distance"][table["family"] == NEW].nlargest(_SUGGESTED // 3)
    whys |= dict.fromkeys(new.index.tolist(), "it is new, and fits no family")
    inherited = table[table["labels"] != ""].sort_values("distance", ascending=False, kind="stable")
    disputed = inherited[(inherited["said"] != "") & (inherited["said"] != inherited["labels"])]
    for row, own, said in disputed.drop_duplicates("family")[["labels", "said"]].itertuples():
        whys.setdefault(row, f"it inherited {own}, but the model takes it for {said}")
    for row, own in inherited.drop_duplicates("family")[["labels"]].itertuples():
        whys.setdefault(row, f"it inherited {own}, but is the least like the rest of its family")
    return whys


def _by_asset(assessment: Assessment) -> dict[int, str]:
    """What the model cannot name, what it doubts, and what alarms rest on."""
    snapshot, basis = assessment.evidence.snapshot, assessment.basis
    owners = {row: number for number, one in assessment.outlines.items() for row in one.latest}
    names = ["pulses", "sync_fault", "time", "labels", "label_source"]
    table = read_recordings(snapshot, names, sorted(owners))
    table = table[
        (table["pulses"] > 0) & (table["sync_fault"] == "") & (own_labels_in(table) == "")
    ]
    table = table[["time"]].assign(asset=[owners[row] for row in table.index.tolist()], worth=0.0)
    said = read_diagnoses(snapshot, basis.model, table.index) if basis.model else table[:0]
    if len(said):
        chances = said[[f"p_{name}" for name in basis.classes[:-1]]].to_numpy(np.float64)
        doubts = np.minimum(chances, 1 - chances)
        said["doubted"], doubt = doubts.argmax(axis=1), doubts.max(axis=1)
        standing = (alarm for alarm in assessment.alarms.values() if alarm.state == "open")
        risks = {alarm.recording: alarm.risk for alarm in sorted(standing, key=attrgetter("risk"))}
        risk = np.array([risks.get(row, 0) for row in said.index.tolist()]) / 100
        cases = [said["status"] == "unknown", doubt > _DOUBT, (risk > 0) & (said["labels"] != "")]
        table.loc[said.index, "worth"] = np.select(cases, [3 + risk, 2 + doubt, 1 + risk], np.nan)

    def why(row: int, worth: float) -> str:
        if not worth:
            return "it has no diagnosis"
        if worth >= 3:
            return (
                "its type is not confirmed" if said["labels"][row] else "the model cannot name it"
            )
        if worth > 2:
            name = basis.classes[said["doubted"][row]]
            return f"the model is unsure of {name} ({said[f'p_{name}'][row]:.0%})"
        return f"an open alarm rests on its being {said['labels'][row]}"

    best = table.dropna().sort_values(["worth", "time"], ascending=False).drop_duplicates("asset")
    return {row: why(row, worth) for row, worth in best[["worth"]][: 2 * _SUGGESTED].itertuples()}
