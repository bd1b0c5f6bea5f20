"""Seeded bit flips and simulated power cuts in a small store of generated recordings.

usage: python -m tests.benchmarks.damage SCRATCH [FLIPS] [CUTS]
"""

import resource
import shutil
import sys
from collections import Counter
from pathlib import Path

import numpy as np

import prpd_batch
from tests import damage
from tests.store.released.write import digests


def main(scratch, flips=300, cuts=100):
    rng, (archive, clean, store) = np.random.default_rng(1), (scratch / name for name in "abc")
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    remains = [cut for cut in damage.power_cuts(archive, clean, 1, 0.12) if cut[0]]
    drawn = rng.choice(len(remains), cuts, replace=False)
    repairs = sum(damage.survives(*remains[number], store) for number in drawn)
    print(f"{cuts} power cuts: none lost a reported commit; {repairs} needed a repair", flush=True)

    expected, meaning = digests(clean), damage.meaning(clean)
    kinds, outcomes = list(damage.files_by_kind(clean).items()), Counter()
    for number in range(flips):
        kind, files = kinds[number % len(kinds)]
        shutil.rmtree(store, ignore_errors=True)
        shutil.copytree(clean, store)
        damage.flip(store / rng.choice(files), int(rng.integers(2**40)))
        if prpd_batch.verify(sample=0, store=store).problems:
            read = {True: "unchanged", None: "refused", False: "WRONG"}[
                damage.reads_as(store, expected)
            ]
            lost = damage.rebuild(archive, store).lost_recordings
            assert damage.meaning(store) == meaning
            outcomes[kind, f"found; read {read}; {'rebuilt' if lost else 'nothing lost'}"] += 1
        else:
            outcomes[kind, "harmless" if damage.reads_as(store, expected) else "SILENT"] += 1
    for (kind, outcome), count in sorted(outcomes.items()):
        print(f"{count:4} in {kind}: {outcome}")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), *map(int, sys.argv[2:]))
