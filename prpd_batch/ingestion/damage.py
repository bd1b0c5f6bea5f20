"""Telling a file that was emptied, cut or left incomplete from a new version of it."""

from collections.abc import Callable, Sequence
from typing import Any

from prpd_batch.ingestion.decode import Outcome, Windows, same_start
from prpd_batch.ingestion.inventory import item_from_recipe
from prpd_batch.ingestion.same_pulses import on_one_axis, stored_on_one_axis
from prpd_batch.pd.inputs import LOG_ROWS
from prpd_batch.readers.protocol import File
from prpd_batch.store.patterns import PATTERNS, pattern_rows
from prpd_batch.store.recordings import RECORDINGS
from prpd_batch.store.snapshot import Snapshot

COLUMNS = ["pulses", "largest", "phase_source"]  # beside the keys
KEPT = (
    "What was read before is kept. Copy it again; or, if it is right as it is, "
    "`prpd-batch remove` it and ingest again."
)


def damage_to(
    snapshot: Snapshot, earlier: dict[str, Any], outcome: Outcome, windows: Callable[[], Windows]
) -> str:
    """How the files have suffered since they gave the row `earlier`; empty if they have not."""
    item, now = outcome.item, outcome.columns
    if earlier["file_key"] == item.file_key:
        return ""
    before, after = item_from_recipe(earlier["reading"]).file_set.files, item.file_set.files
    if after[0].size > before[0].size:
        return ""
    losses = _losses(before, after)
    if now["hash"] != earlier["hash"] and not _is_part(snapshot, earlier, outcome, windows, losses):
        return ""
    if now["pulses"] < earlier["pulses"]:
        losses.append(f"it holds only {now['pulses']:,} of its {earlier['pulses']:,} pulses")
    elif now["hash"] != earlier["hash"] and (now["sync_fault"] or now["message"]):
        losses.append("the file that gave its phase is damaged")
    # A table that was saved again, and is shorter for it, has lost nothing.
    is_harmless = now["hash"] == earlier["hash"] and len(before) == 1
    return "" if is_harmless or not losses else f"{', and '.join(losses)}. {KEPT}"


def _losses(before: Sequence[File], after: Sequence[File]) -> list[str]:
    sizes = {file.path.lower(): file.size for file in after}
    losses = []
    for file in before:
        name, size = file.path.rpartition("/")[2], sizes.get(file.path.lower())
        if size is None:
            losses.append(f"{name} is missing")
        elif size < file.size:
            losses.append(f"{name} has shrunk from {file.size:,} to {size:,} bytes")
    return losses


def _is_part(
    snapshot: Snapshot,
    earlier: dict[str, Any],
    outcome: Outcome,
    windows: Callable[[], Windows],
    losses: list[str],
) -> bool:
    """Whether the new reading holds nothing but pulses of the earlier one."""
    now = outcome.columns
    if not now["pulses"]:
        return bool(earlier["pulses"])
    # In a file that kept its size, zeros may begin after the first sector.
    if not same_start(earlier["head_key"], now["head_key"], None if losses else 512):
        return False
    if now["pulses"] > earlier["pulses"]:
        return False
    is_stored = earlier["state"] == "stored"
    same = (
        [earlier["recording"]]
        if is_stored
        else RECORDINGS.find(snapshot, "hash_key", [earlier["hash_key"]])
    )
    rows = RECORDINGS.read(snapshot, ["pattern_count", "reason"], same)
    if (rows := rows[(rows["pattern_count"] > 0) & (rows["reason"] == "")]).empty:
        return False
    if earlier["reading_key"] != outcome.item.reading_key:  # so the images cannot be compared
        return bool(losses)
    bases = PATTERNS.array(snapshot, "log_base", pattern_rows(snapshot, rows.index[-1:]))
    top = int(bases.max()) + LOG_ROWS - 1
    [old] = stored_on_one_axis(snapshot, {rows.index[-1]: top}).values()
    new = on_one_axis(windows(), top)
    if outcome.is_binned and losses:  # a matrix that lost rows is stretched over the whole scale
        excess = new.sum(axis=0) - old.sum(axis=0)
        return bool(excess.clip(0).sum() <= 0.02 * now["pulses"])
    if now["phase_source"] != earlier["phase_source"] or now["phase_source"] in ("AC", "V", "TM"):
        old, new = old.sum(axis=1), new.sum(axis=1)
    # The last number of a text may be cut too.
    return bool(
        new.any() and (new - old).clip(0).sum() <= 1 and now["largest"] <= earlier["largest"]
    )
