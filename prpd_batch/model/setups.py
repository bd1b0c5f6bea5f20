"""Where a model is checked. Only there is a class a diagnosis; elsewhere it is a suggestion."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import pandas

from prpd_batch.model.unchecked import AGREEMENT_NEEDED, DEFECTS_NEEDED, HOW_TO_CHECK, OTHERS_NEEDED
from prpd_batch.pd.labels import NO_PD, sources_in
from prpd_batch.store.diagnoses import count_standings
from prpd_batch.store.models import rows_in_split
from prpd_batch.store.recordings import RECORDINGS, read_setups
from prpd_batch.store.snapshot import Snapshot

_SETUPS_SHOWN = 10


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


def check_setups(
    snapshot: Snapshot, model_id: str, standings: pandas.DataFrame | None = None
) -> list[SetupCheck]:
    """Each set-up that has stored recordings, by name. `standings` are `count_standings`'."""
    standings = count_standings(snapshot, model_id) if standings is None else standings
    learnt = _learnt_defects(snapshot, model_id)
    by_setup: dict[object, pandas.DataFrame] = {}
    if (standings["truth"] != "").any():
        by_setup |= iter(_compared(standings).groupby("setup"))
    checks = []
    for setup, count in standings.groupby("setup")["rows"].sum().items():
        check = SetupCheck(str(setup), setup in learnt, count, learnt.get(setup, 0), 0, 0, 0)
        checks.append(_with_agreement(check, by_setup[setup]) if setup in by_setup else check)
    return checks


def unchecked_advice(checks: Iterable[SetupCheck]) -> list[str]:
    """Lines that name the set-ups where the model is not checked, and the way out."""
    lines = [f"  {check.setup} is {check.evidence()}" for check in checks if not check.checked]
    if not lines:
        return []
    heading = (
        f'On {len(lines):,} set-up(s), activity is `unknown`: "PD activity, type not confirmed".'
    )
    return [heading, *lines[:_SETUPS_SHOWN], HOW_TO_CHECK]


def _learnt_defects(snapshot: Snapshot, model_id: str) -> dict[object, int]:
    """By set-up. Content says which, so an archive may move and a set-up be renamed."""
    if not len(rows := rows_in_split(snapshot, model_id)):
        return {}
    members = RECORDINGS.read(snapshot, ["hash", "labels", "state"], rows)
    # Noise from a set-up teaches nothing of how its defects look.
    members = members[~members["hash"].isin(members["hash"][members["labels"] == NO_PD])]
    setups, is_copy = read_setups(snapshot, members.index), members["state"] == "copy"
    counts = members["hash"].groupby(setups).nunique()
    # A moved archive is all copies. A few files that strayed into another say nothing of it.
    enough = counts >= min(DEFECTS_NEEDED, members["hash"].nunique() / 2)
    return dict(counts[enough | counts.index.isin(setups[~is_copy])].items())


def _compared(standings: pandas.DataFrame) -> pandas.DataFrame:
    """How many `rows` have each `setup`, `truth` and `named`, and whether that `agrees`."""
    is_judged = ~standings["status"].isin(["", "no_signal", "phase_unreliable"])
    both = standings[is_judged & (standings["truth"] != "")]
    both = both.groupby(["setup", "truth", "named"])["rows"].sum().reset_index()
    both = both[(both["truth"] != NO_PD) | (both["named"] != "")]
    # To miss one source of a mixture is not to give a wrong type.
    agrees = [
        bool(named) and sources_in(named) <= sources_in(true)
        for true, named in zip(both["truth"], both["named"], strict=True)
    ]
    return both.assign(agrees=np.array(agrees, np.bool_))


def _with_agreement(check: SetupCheck, compared: pandas.DataFrame) -> SetupCheck:
    defects = compared[compared["truth"] != NO_PD]
    by_truth = defects.groupby("truth")["rows"].sum()
    others = defects[~defects["truth"].isin(by_truth.nlargest(1).index)]
    (in_all, agreed), (unlike, unlike_agreed) = (
        (int(some["rows"].sum()), int(some["rows"][some["agrees"]].sum()))
        for some in (compared, others)
    )
    enough = by_truth.sum() >= DEFECTS_NEEDED and unlike >= OTHERS_NEEDED
    agrees = enough and min(agreed / in_all, unlike_agreed / unlike) >= AGREEMENT_NEEDED
    return replace(
        check,
        checked=check.checked or bool(agrees),
        defects=int(by_truth.sum()),
        compared=in_all,
        agreed=agreed,
    )
