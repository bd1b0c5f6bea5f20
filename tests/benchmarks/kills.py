"""Seeded kill -9 at random moments of ingest, train and score.

usage: python -m tests.benchmarks.kills SCRATCH [KILLS]

After each kill the store must open and verify. A job is run again until it finishes, must then
equal a clean run, and must not have redone what was committed.
"""

import random
import shutil
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import prpd_batch
from tests.benchmarks.timing import fresh
from tests.exports import content
from tests.faults import commits, start, stored_if_whole

SHARES = {"ingest": 0.6, "train": 0.15, "score": 0.25}


def main(scratch, kills):
    archive, before, store = scratch / "archive", fresh(scratch / "before"), scratch / "store"
    prpd_batch.simulate(fresh(archive), size=0.25)
    jobs = {"ingest": [archive], "train": ["--model", "superposed", "--effort", 0.003], "score": []}
    rng, outcomes = random.Random(0), Counter()

    def reset():
        fresh(store)
        if before.exists():
            shutil.copytree(before, store)

    for job, arguments in jobs.items():
        reset()
        process, started = start(job, *arguments, "--store", store), time.monotonic()
        process.communicate()
        span_s, clean = time.monotonic() - started, content(store)
        clean_commits = commits(store, job.title())
        after = shutil.copytree(store, fresh(scratch / "after"))
        reset()
        while True:
            process = start(job, *arguments, "--store", store)
            enough = outcomes[job, "kills"] >= kills * SHARES[job]
            try:
                _, errors = process.communicate(timeout=None if enough else rng.uniform(0, span_s))
            except subprocess.TimeoutExpired:
                process.kill()
                process.communicate()
                stored_if_whole(store, sample=10)
                outcomes[job, "kills"] += 1
                continue
            assert process.returncode == 0, errors
            assert content(store) == clean
            assert commits(store, job.title()) <= clean_commits
            outcomes[job, "finished equal to a clean run"] += 1
            if enough:
                break
            reset()
        shutil.move(after, fresh(before))
        print(
            {what: count for (name, what), count in outcomes.items() if name == job},
            job,
            flush=True,
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), int(sys.argv[2]) if sys.argv[2:] else 100)
