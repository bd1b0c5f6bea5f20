"""The recordings whose labels would help most."""

from collections.abc import Mapping
from dataclasses import dataclass

import pandas

from prpd_batch.alarms.assessment import Assessment
from prpd_batch.store.diagnoses import read_diagnoses
from prpd_batch.store.recordings import RECORDINGS

_SUGGESTED = 10
_DOUBT = 0.1


@dataclass(frozen=True)
class Suggestion:
    recording: int
    path: str
    asset: str
    why: str


def worth_labelling(assessment: Assessment, unlabelled: pandas.Index) -> list[Suggestion]:
    """One recording an asset: what the model cannot name, what it doubts, what alarms rest on."""
    snapshot, basis = assessment.evidence.snapshot, assessment.basis
    channels = [channel for asset in assessment.assets.values() for channel in asset.channels]
    latest = [channel.last_recording for channel in channels]
    latest += [track.last_recording for channel in channels for track in channel.sources]
    names = ["path", "asset", "pulses", "sync_fault", "time"]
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
    best = table.drop_duplicates("asset").head(_SUGGESTED)
    return [Suggestion(*cells) for cells in best[["path", "asset", "why"]].itertuples()]


def _worth(
    verdict: str, labels: str, probability: Mapping[str, float], risk: int
) -> tuple[float, str]:
    if verdict == "unknown":
        return 3.0, "the model cannot name it"
    doubt, name = max((min(chance, 1 - chance), name) for name, chance in probability.items())
    if doubt > _DOUBT:
        return 2 + doubt, f"the model is unsure of {name} ({probability[name]:.0%})"
    if risk and labels:
        return 1 + risk / 100, f"an open alarm rests on its being {labels}"
    return 0.0, ""
