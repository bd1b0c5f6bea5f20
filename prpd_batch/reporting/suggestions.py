"""The recordings whose labels would help most."""

from collections.abc import Mapping
from dataclasses import dataclass

import pandas

from prpd_batch.alarms.assessment import Assessment
from prpd_batch.model.families import members, suggestions
from prpd_batch.model.setups import own_labels
from prpd_batch.store.diagnoses import read_diagnoses
from prpd_batch.store.families import NEW, family_count
from prpd_batch.store.recordings import RECORDINGS, read_recordings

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
    labels = read_recordings(snapshot, ["labels"])["labels"].drop(own_labels(snapshot).index)
    whys = _by_family(assessment, labels) if family_count(snapshot) else {}
    whys |= {
        row: why for row, why in _by_asset(assessment, labels.index).items() if row not in whys
    }
    about = RECORDINGS.read(snapshot, ["path", "asset"], list(whys)[:_SUGGESTED])
    return [Suggestion(row, path, asset, whys[row]) for row, path, asset in about.itertuples()]


def _by_family(assessment: Assessment, labels: "pandas.Series[str]") -> dict[int, str]:
    """Large families with no label, what fits none, and members that may be labelled wrongly."""
    snapshot = assessment.evidence.snapshot
    table = members(snapshot).join(labels, how="inner")
    table = table.join(suggestions(snapshot, assessment.basis.model).rename("said"))
    bare = table["family"][table["labels"] == ""].value_counts()
    whys = {
        row: f"it stands for {bare[number]:,} unlabelled recordings (`--family {number}`)"
        for row, number in table[["family"]][table["representative"]]
        .sort_values("family")
        .itertuples()
        if number in bare.index
    }
    new = table["distance"][table["family"] == NEW].nlargest(_SUGGESTED // 3)
    whys |= dict.fromkeys(new.index.tolist(), "it is new, and fits no family")
    inherited = table[table["labels"] != ""].sort_values("distance", ascending=False)
    disputed = inherited[inherited["said"].notna() & (inherited["said"] != inherited["labels"])]
    for row, own, said in disputed.drop_duplicates("family")[["labels", "said"]].itertuples():
        whys.setdefault(row, f"it inherited {own}, but the model takes it for {said}")
    for row, own in inherited.drop_duplicates("family")[["labels"]].itertuples():
        whys.setdefault(row, f"it inherited {own}, but is the least like the rest of its family")
    return whys


def _by_asset(assessment: Assessment, unlabelled: pandas.Index) -> dict[int, str]:
    """What the model cannot name, what it doubts, and what alarms rest on."""
    snapshot, basis = assessment.evidence.snapshot, assessment.basis
    channels = [channel for asset in assessment.assets.values() for channel in asset.channels]
    latest = [channel.last_recording for channel in channels]
    latest += [track.last_recording for channel in channels for track in channel.sources]
    names = ["asset", "pulses", "sync_fault", "time"]
    table = RECORDINGS.read(snapshot, names, unlabelled[unlabelled.isin(latest)])
    table = table[(table["pulses"] > 0) & (table["sync_fault"] == "")]

    worth = dict.fromkeys(table.index, (0.0, "it has no diagnosis"))
    if basis.model:
        judged = read_diagnoses(snapshot, basis.model, table.index)
        risks = {alarm.recording: alarm.risk for alarm in assessment.in_state("open")[::-1]}
        columns = ["status", "labels", *(f"p_{name}" for name in basis.classes)]
        for row, verdict, labels, *chances in judged[columns].itertuples():
            probability = dict(zip(basis.classes[:-1], chances, strict=False))
            worth[row] = _worth(verdict, labels, probability, risks.get(row, 0))
    table = table.join(pandas.DataFrame(worth.values(), list(worth), ["worth", "why"]))
    table = table[table["why"] != ""].sort_values(["worth", "time"], ascending=False)
    return dict(table.drop_duplicates("asset")[["why"]].itertuples())


def _worth(
    verdict: str, labels: str, probability: Mapping[str, float], risk: int
) -> tuple[float, str]:
    if verdict == "unknown":
        return 3 + risk / 100, "its type is not confirmed" if labels else "the model cannot name it"
    doubt, name = max((min(chance, 1 - chance), name) for name, chance in probability.items())
    if doubt > _DOUBT:
        return 2 + doubt, f"the model is unsure of {name} ({probability[name]:.0%})"
    if risk and labels:
        return 1 + risk / 100, f"an open alarm rests on its being {labels}"
    return 0.0, ""
