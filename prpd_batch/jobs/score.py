"""Diagnose the recordings that a model has not diagnosed, or did under other conditions."""

from dataclasses import dataclass

from prpd_batch.catalog import load_catalog, store_location
from prpd_batch.errors import EXIT_REJECTED, Rejection
from prpd_batch.locations import Location
from prpd_batch.model.card import load_card
from prpd_batch.model.scoring import Scorer
from prpd_batch.model.setups import SetupCheck, unchecked_advice
from prpd_batch.model.starter import resolve_or_start
from prpd_batch.store.repository import Store

_FAILURES_SHOWN = 20


@dataclass(frozen=True)
class Scored:
    model: str
    model_simulated: bool
    recordings: int
    statuses: dict[str, int]
    failed: list[Rejection]  # recordings that could not be diagnosed; the next run tries again
    setups: list[SetupCheck]

    @property
    def exit_code(self) -> int:
        return EXIT_REJECTED if self.failed else 0

    def summary(self) -> str:
        origin = " (fitted on simulated data)" if self.model_simulated else ""
        lines = [f"{self.model}{origin} diagnosed {self.recordings:,} recordings"]
        lines += [f"  {count:,} {status}" for status, count in self.statuses.items()]
        if self.failed:
            lines.append(f"{len(self.failed):,} could NOT be diagnosed. Run `prpd-batch verify`.")
            lines += [f"  {failure}" for failure in self.failed[:_FAILURES_SHOWN]]
        return "\n".join(lines + unchecked_advice(self.setups))


def score(
    model: str | None = None,
    *,
    store: Location | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
) -> Scored:
    """Score with the model of this id or kind, or with the current one: at first, the starter."""
    opened = Store(store_location(store))
    model_id = resolve_or_start(opened, model)
    card = load_card(opened.read(), model_id)
    scorer = Scorer(opened, load_catalog().media, workers, scheduler)
    statuses, failed, setups = scorer.score(model_id)
    counts = {str(status): count for status, count in statuses.value_counts().items() if count}
    return Scored(card.id, card.simulated, len(statuses), counts, failed, setups)
