"""Writing recordings as Omicron's software exports them. No existing file is ever replaced."""

import csv
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path, PurePosixPath

import numpy as np
from numpy.typing import NDArray

from prpd_batch.pd.pulses import RECORD
from prpd_batch.simulator.instrument import Recording
from prpd_batch.simulator.specimens import PC

_VOLTAGE_SAMPLE_S = 48e-6
_TEST_VOLTAGE_V = 20e3


def export_path(
    asset: str, time: datetime, *, older: bool = False, channel: int = 1
) -> PurePosixPath:
    """Where a recording's pulses go within an archive: a `.PD` file, or the older `.Q`."""
    stamp = f"{time:%Y%m%d_%Hh%Mm%Ss}"
    if older:
        return PurePosixPath(asset, stamp, f"unit1.{channel}.Q")
    return PurePosixPath(asset, f"{time:%Y-%m-%d}", f"MPD 800 1.1.{channel}-{stamp}000ms.PD")


def write_export(path: Path, recording: Recording) -> None:
    """Write the pulses to `path`, and beside it their phases and the triggers or the voltage.

    A `.csv` is a list of phases and charges alone, with no times.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".csv":
        with path.open("x", encoding="utf-8") as file:
            table = np.column_stack([recording.phase * 360, recording.coulombs / PC])
            np.savetxt(file, table, "%.6g", ",", header="phase_deg,q_pC", comments="")
        return
    pulses = np.empty(len(recording.seconds), RECORD)
    pulses["magnitude"], pulses["seconds"] = recording.coulombs, recording.seconds
    _write_new(path, pulses)
    _write_new(path.with_suffix(".PH"), recording.phase.astype("<f8"))
    offset_cycles = recording.sync_offset_deg / 360
    if path.suffix == ".Q":
        cycles = np.arange(0, recording.duration_s, _VOLTAGE_SAMPLE_S) * recording.frequency_hz
        volts = _TEST_VOLTAGE_V * np.sin(2 * np.pi * (cycles + offset_cycles))
        _write_new(path.with_suffix(".V"), volts.astype("<f4"))
    else:
        cycles = np.arange(round(recording.duration_s * recording.frequency_hz) + 1)
        triggers_s = (cycles - offset_cycles) / recording.frequency_hz
        _write_new(path.with_suffix(".TM"), triggers_s.astype("<f8"))


def write_manifest(root: Path, rows: Sequence[Mapping[str, str]]) -> None:
    """Write `manifest.csv`, marking every row as simulated."""
    root.mkdir(parents=True, exist_ok=True)
    with (root / "manifest.csv").open("x", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, [*rows[0], "origin"])
        writer.writeheader()
        writer.writerows({**row, "origin": "simulated"} for row in rows)


def _write_new(path: Path, values: NDArray[np.generic]) -> None:
    with path.open("xb") as file:
        file.write(values.tobytes())
