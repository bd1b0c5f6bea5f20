"""Write a labelled archive of simulated recordings."""

from dataclasses import dataclass
from pathlib import Path

from prpd_batch.errors import UsageError
from prpd_batch.locations import Location
from prpd_batch.simulator.campaign import plan_campaign
from prpd_batch.simulator.exports import write_export, write_manifest
from prpd_batch.simulator.hard_cases import plan_hard_cases
from prpd_batch.terminal import progress

MAX_SIZE = 100


@dataclass(frozen=True)
class Simulated:
    directory: str
    seed: int
    recordings: int
    training: int
    test_single: int
    test_mixtures: int
    pulses: int

    def summary(self) -> str:
        return (
            f"Wrote {self.recordings:,} simulated recordings to {self.directory}: "
            f"{self.training:,} to train on, and {self.test_single:,} single sources and "
            f"{self.test_mixtures:,} mixtures to test on."
        )


def simulate(
    directory: Location, *, seed: int = 0, size: float = 1.0, hard: bool = False
) -> Simulated:
    """Fill a new or empty `directory`. `size` multiplies the specimens: 1 gives 360 recordings.

    `hard` writes instead the cases that tempt a wrong verdict: 256 at size 1, all to test on.
    """
    root = Path(directory).expanduser()
    if not 0 < size <= MAX_SIZE:
        raise UsageError(f"The size must be above 0 and at most {MAX_SIZE}, not {size}.")
    if seed < 0:
        raise UsageError(f"The seed must be 0 or more, not {seed}.")
    if root.exists() and (not root.is_dir() or any(root.iterdir())):
        raise UsageError(f"{root} exists and is not an empty folder. Name a new one.")

    planned = (plan_hard_cases if hard else plan_campaign)(seed, size)
    # First, so that not even an interrupted archive can pass for measured data.
    write_manifest(root, [case.manifest_row() for case in planned])
    pulses = 0
    with progress("Simulating", len(planned)) as advance:
        for case in planned:
            recording = case.record()
            write_export(root / case.path, recording)
            pulses += len(recording.seconds)
            advance(1)

    training = sum(case.split == "train" for case in planned)
    mixtures = sum("+" in case.labels for case in planned)
    single = len(planned) - training - mixtures
    return Simulated(str(root), seed, len(planned), training, single, mixtures, pulses)
