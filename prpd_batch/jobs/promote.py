"""Make another model the current one, unless it is clearly worse on held-out recordings."""

from dataclasses import dataclass, field, replace

from prpd_batch.catalog import load_catalog, store_location
from prpd_batch.errors import PrpdError
from prpd_batch.locations import Location
from prpd_batch.model.comparison import Changes, best_kind, changed_diagnoses, compare
from prpd_batch.model.scoring import Scorer
from prpd_batch.model.setups import SetupCheck, unchecked_advice
from prpd_batch.model.starter import resolve_or_start
from prpd_batch.pd.accuracy import Accuracy
from prpd_batch.reporting.tables import aligned, comparison
from prpd_batch.store.models import current_model
from prpd_batch.store.repository import Store

_SHOWN = 10


@dataclass(frozen=True)
class Promotion:
    previous: str | None
    candidate: str
    promoted: bool = False
    refused: bool = False
    compared_recordings: int = 0
    worse: list[str] = field(default_factory=list)  # how the candidate is clearly worse
    lost_classes: list[str] = field(default_factory=list)  # that only the previous model knows
    accuracy: list[Accuracy] = field(default_factory=list)  # the previous model's first
    setups: list[SetupCheck] = field(default_factory=list)  # of the candidate, once promoted
    changes: Changes = field(default_factory=Changes)

    @property
    def exit_code(self) -> int:
        return PrpdError.exit_code if self.refused else 0

    def summary(self) -> str:
        if self.previous == self.candidate:
            return f"{self.candidate} is already the current model."
        lines = [comparison(self.accuracy), "", *self._change_lines()]
        lines += [f"WARNING: {self.candidate} {fault}." for fault in self.worse]
        if self.lost_classes:
            lines.append(f"WARNING: {self.candidate} cannot name {', '.join(self.lost_classes)}.")
        if not self.promoted:
            command = f"prpd-batch promote {self.candidate}{' --force' if self.worse else ''}"
            return "\n".join([*lines, f"Nothing was changed. To promote it: {command}"])
        lines.append(f"{self.candidate} is now current, and has diagnosed the store.")
        if self.previous:
            lines.append(f"To go back: prpd-batch promote {self.previous}")
        return "\n".join(lines + unchecked_advice(self.setups))

    def _change_lines(self) -> list[str]:
        changes, verb = self.changes, "changed" if self.promoted else "would change"
        if not changes.compared:
            return []
        lines = [f"{changes.changed:,} of the {changes.compared:,} diagnoses compared {verb}."]
        if changes.changed:
            lines[0] += f" Of those, {changes.now_healthy:,} to healthy."
            counts = [[f"  {words}", f"{count:,}"] for words, count in changes.counts.items()]
            lines += [aligned(counts[:_SHOWN]), ""]
            lines += [f"  {c.path}: {c.before} -> {c.after}" for c in changes.recordings[:_SHOWN]]
        if changes.changed > _SHOWN:
            lines.append(f"With --json, every count and {len(changes.recordings):,} recordings.")
        return [*lines, ""]


def promote(
    model: str | None = None,
    *,
    dry_run: bool = False,
    force: bool = False,
    store: Location | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
) -> Promotion:
    """Promote the model of this id, or the newest of this kind (by default, of the best kind)."""
    opened = Store(store_location(store))
    candidate = resolve_or_start(opened, model or best_kind(opened.read()))
    previous = current_model(opened.read())
    if candidate == previous:
        return Promotion(previous, candidate)
    scorer = Scorer(opened, load_catalog().media, workers, scheduler)
    result = Promotion(previous, candidate, **compare(scorer, previous, candidate)._asdict())
    if result.worse and not (force or dry_run):  # not worth diagnosing the whole store with
        result = replace(result, refused=True)
    elif dry_run:
        scorer.score(candidate)
    else:
        setups = scorer.make_current(candidate, previous).setups
        result = replace(result, promoted=True, setups=setups)
    if previous is None:
        return result
    return replace(result, changes=changed_diagnoses(opened.read(), previous, candidate))
