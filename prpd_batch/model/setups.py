"""Where a model is checked. Only there is a class a diagnosis; elsewhere it is a suggestion."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import pandas
from numpy.typing import NDArray

from prpd_batch.pd.labels import NO_PD, sources_in
from prpd_batch.pd.verdict import INCONCLUSIVE_REASONS, Verdicts
from prpd_batch.store.diagnoses import read_diagnoses
from prpd_batch.store.models import rows_in_split
from prpd_batch.store.recordings import RECORDINGS, read_recordings, read_setups, rows_in_state
from prpd_batch.store.snapshot import Snapshot

# Agreement takes so many labelled defects. Some must differ from the commonest, and be judged
# apart too, or a model that gives one answer to everything would pass.
DEFECTS_NEEDED, OTHERS_NEEDED, AGREEMENT_NEEDED = 20, 5, 0.8
_SETUPS_SHOWN = 10
HOW_TO_CHECK = (
    "To get a set-up checked, label some of its recordings (`prpd-batch families` chooses them), "
    f"then `prpd-batch train`. Or label {DEFECTS_NEEDED} of its defects one by one, "
    f"{OTHERS_NEEDED} of them unlike the commonest: the next `prpd-batch score` accepts the model "
    f"there if it agrees with {AGREEMENT_NEEDED:.0%}."
)


@dataclass(frozen=True)
class SetupCheck:
    """One model on one set-up. Counts are of recordings."""

    setup: str
    checked: bool
    recordings: int
    learnt: int  # defects that the model was fitted or validated on
    defects: int  # with a label of their own, and diagnosed
    compared: int  # those, and the healthy ones in which the model names a source
    agreed: int

    def evidence(self) -> str:
        if self.learnt:
            return f"checked: the model learnt from {self.learnt:,} of its recordings"
        verdict = "checked" if self.checked else "not checked"
        if not self.compared:
            return f"{verdict}: no labelled defect to compare with"
        return f"{verdict}: the model agrees with {self.agreed:,} of {self.compared:,} labels"


def check_setups(snapshot: Snapshot, model_id: str) -> list[SetupCheck]:
    """Each set-up that has stored recordings, by name."""
    return survey_setups(snapshot, model_id)[1]


def survey_setups(
    snapshot: Snapshot, model_id: str
) -> tuple["pandas.Series[str]", list[SetupCheck]]:
    """The set-up of each stored recording, by row, and the check of each set-up."""
    setups = read_setups(snapshot, rows_in_state(snapshot, "stored"))
    learnt = _learnt_defects(snapshot, model_id)
    by_setup = dict(iter(_compared(snapshot, model_id).groupby(setups)))
    checks = []
    for setup, count in setups.value_counts().sort_index().items():
        check = SetupCheck(str(setup), setup in learnt, count, learnt.get(setup, 0), 0, 0, 0)
        checks.append(_with_agreement(check, by_setup[setup]) if setup in by_setup else check)
    return setups, checks


def unchecked_advice(checks: Iterable[SetupCheck]) -> list[str]:
    """Lines that name the set-ups where the model is not checked, and the way out."""
    lines = [f"  {check.setup} is {check.evidence()}" for check in checks if not check.checked]
    if not lines:
        return []
    heading = (
        f'On {len(lines):,} set-up(s), activity is `unknown`: "PD activity, type not confirmed".'
    )
    return [heading, *lines[:_SETUPS_SHOWN], HOW_TO_CHECK]


def own_labels(snapshot: Snapshot) -> "pandas.Series[str]":
    """The labels that count as truth, by row: not those inherited from a family."""
    about = read_recordings(snapshot, ["labels", "label_source"])
    return about["labels"][(about["labels"] != "") & (about["label_source"] != "family")]


def without_type(verdicts: Verdicts, unchecked: NDArray[np.bool_]) -> Verdicts:
    """Where the model is `unchecked`, the sources that it names are no diagnosis."""
    status, reason = list(verdicts.status), list(verdicts.reason)
    for n in np.flatnonzero(unchecked):
        active = status[n] in ("pd", "unknown") and reason[n] not in INCONCLUSIVE_REASONS
        if active and verdicts.labels[n]:
            status[n], reason[n] = "unknown", "unchecked_setup"
    return replace(verdicts, status=status, reason=reason)


def _learnt_defects(snapshot: Snapshot, model_id: str) -> dict[object, int]:
    """By set-up. Content says which, so an archive may move and a set-up be renamed."""
    members = RECORDINGS.read(
        snapshot, ["hash", "labels", "state"], rows_in_split(snapshot, model_id)
    )
    # Noise from a set-up teaches nothing of how its defects look.
    members = members[~members["hash"].isin(members["hash"][members["labels"] == NO_PD])]
    setups, is_copy = read_setups(snapshot, members.index), members["state"] == "copy"
    counts = members["hash"].groupby(setups).nunique()
    # A moved archive is all copies. A few files that strayed into another say nothing of it.
    enough = counts >= min(DEFECTS_NEEDED, members["hash"].nunique() / 2)
    return dict(counts[enough | counts.index.isin(setups[~is_copy])].items())


def _compared(snapshot: Snapshot, model_id: str) -> pandas.DataFrame:
    truth = own_labels(snapshot)
    said = read_diagnoses(snapshot, model_id, truth.index)
    said = said[~said["status"].isin(["no_signal", "phase_unreliable"])]
    both = pandas.DataFrame({"truth": truth[said.index], "named": said["labels"]})
    both = both[(both["truth"] != NO_PD) | (both["named"] != "")]
    # To miss one source of a mixture is not to give a wrong type.
    agrees = [
        bool(named) and sources_in(named) <= sources_in(true)
        for true, named in both.itertuples(index=False)
    ]
    return both.assign(agrees=np.array(agrees, np.bool_))


def _with_agreement(check: SetupCheck, compared: pandas.DataFrame) -> SetupCheck:
    defects = compared[compared["truth"] != NO_PD]
    others = defects[~defects["truth"].isin(defects["truth"].mode()[:1])]
    enough = len(defects) >= DEFECTS_NEEDED and len(others) >= OTHERS_NEEDED
    agrees = enough and min(compared["agrees"].mean(), others["agrees"].mean()) >= AGREEMENT_NEEDED
    return replace(
        check,
        checked=check.checked or bool(agrees),
        defects=len(defects),
        compared=len(compared),
        agreed=int(compared["agrees"].sum()),
    )
