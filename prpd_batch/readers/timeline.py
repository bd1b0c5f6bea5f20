"""Refusing pulse times that jump or start again, which would falsify rates and windows."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from prpd_batch.errors import RejectedError
from prpd_batch.pd.inputs import WINDOW_S
from prpd_batch.pd.pulses import Block, Pulses

_SAMPLES_PER_BLOCK = 256
_GAP_SHARE = 0.3  # of the whole span
_CLOCK_STEP_S = 3500  # a change to or from summer time, or more
_STRAYS = 3


def with_checked_times(pulses: Pulses, duration_s: float) -> Pulses:
    """The same pulses, whose blocks raise RejectedError. `duration_s` is the manifest's."""
    span_s = pulses.end_s - pulses.start_s
    if not span_s > 0:
        return pulses
    vouched_s = pulses.clock_span_s
    if duration_s > 0:
        vouched_s = (pulses.start_s, pulses.start_s + duration_s)
    is_vouched = vouched_s and span_s < 1.2 * (vouched_s[1] - vouched_s[0]) + 1
    least_s = math.inf if is_vouched else max(2.0 if vouched_s else WINDOW_S, _GAP_SHARE * span_s)

    is_checked = False

    def blocks() -> Iterator[Block]:
        return pulses.blocks() if is_checked else checked_blocks()

    def checked_blocks() -> Iterator[Block]:
        nonlocal is_checked
        samples: list[NDArray[np.float64]] = []
        tail = np.empty(0)
        for block in pulses.blocks():
            if len(seconds := block.records["seconds"]):
                if span_s > least_s and (not samples or abs(seconds[-1] - tail[0]) > least_s):
                    _refuse_jump(np.concatenate([tail, seconds]), pulses, least_s, bool(vouched_s))
                samples.append(seconds[:: -(-len(seconds) // _SAMPLES_PER_BLOCK)].copy())
                tail = seconds[-64:].copy()
            yield block
        if samples:
            refuse_restarts(np.concatenate(samples))
        is_checked = True

    return replace(pulses, blocks=blocks)


def refuse_restarts(seconds: NDArray[np.float64]) -> None:
    """Times in no order at all are harmless, and so are a few strays. Several takes are not."""
    steps = seconds[1:] - seconds[:-1]
    back, forward = np.count_nonzero(steps < 0), np.count_nonzero(steps > 0)
    if not back or not forward or min(back, forward) > 0.25 * (back + forward):
        return
    smooth = np.median(np.lib.stride_tricks.sliding_window_view(seconds, 3), axis=1)
    steps = np.diff(smooth) * (1 if forward > back else -1)
    if steps.clip(0).sum() > 1.25 * np.ptp(seconds):
        raise RejectedError(
            "time_order",
            "its times start again, as if it held several takes or channels. Save each on its "
            "own; or, for a table, give its time column as `skip` under `layout` in the manifest.",
        )


def _refuse_jump(
    seconds: NDArray[np.float64], pulses: Pulses, least_s: float, has_clock: bool
) -> None:
    """A long gap is a fault only beside a dense run of pulses, since a source may be sparse."""
    times = np.unique(seconds[(seconds >= pulses.start_s) & (seconds <= pulses.end_s)])
    if len(gaps := np.diff(times)) < 10:
        return
    at = int(gaps.argmax())
    gap_s, is_stray = gaps[at], min(at + 1, len(gaps) - at) <= _STRAYS and len(gaps) > 50
    if gap_s > max(least_s, np.median(gaps) * (100 if has_clock else 1000)) and (
        has_clock or is_stray or gap_s > _CLOCK_STEP_S
    ):
        raise RejectedError(
            "time_jump",
            f"its times jump from {times[at]:.6g} s to {times[at + 1]:.6g} s, and nothing else "
            "shows that it lasts so long. Export it again; or, if the pause is real, give its "
            "`duration` in the manifest.",
        )
