"""Run a workflow's steps in order, and record the run in the store."""

import logging
import time
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import msgspec

from prpd_batch import __version__
from prpd_batch.catalog import FILE_NAME, load_catalog, store_location, using_site
from prpd_batch.errors import EXIT_REJECTED, PrpdError, UsageError
from prpd_batch.jobs.workflow import Step, find_workflow, read_steps
from prpd_batch.locations import Location, absolute
from prpd_batch.store.repository import Store
from prpd_batch.store.runs import write_run

log = logging.getLogger(__name__)

_SUMMARY_LINES = 30


@dataclass(frozen=True)
class StepOutcome:
    job: str
    options: dict[str, Any]
    exit_code: int
    seconds: float
    summary: str  # or the error
    result: Any  # what the job returned; None if it raised

    @property
    def failed(self) -> bool:
        return self.exit_code not in (0, EXIT_REJECTED)


@dataclass(frozen=True)
class Run:
    workflow: str
    store: str
    steps: list[StepOutcome]
    skipped: list[str]
    exit_code: int  # of the first step that failed; else 3 if files were newly rejected

    def summary(self) -> str:
        lines = []
        for step in self.steps:
            lines.append(
                f"{step.job}: {'FAILED' if step.failed else 'done'} in {step.seconds:.1f} s"
            )
            lines += [f"  {line}".rstrip() for line in step.summary.splitlines()]
        lines += [f"{job}: skipped" for job in self.skipped]
        endings = {0: "done", EXIT_REJECTED: "done, with newly rejected files"}
        ending = endings.get(self.exit_code, "FAILED")
        return "\n".join([*lines, f"{self.workflow}: {ending} (exit code {self.exit_code})"])


def run(
    workflow: Location,
    *,
    scheduler: str | None = None,
    address: str | None = None,
    store: Location | None = None,
) -> Run:
    """Run the workflow of this name, or in this file. `scheduler` and `address` name clusters."""
    file, site = find_workflow(workflow)
    with using_site(site):
        location = absolute(store_location(store))
        steps = _for_each_archive(read_steps(file))
        steps = [_on_clusters(step, scheduler, address) for step in steps]
        record = partial(_record, location, file.stem, time.time_ns())
        row = record(None, [], None)
        done: list[StepOutcome] = []
        for step in steps:
            if not _may_follow(step, done):
                break
            done.append(_perform(step, location))
        codes = [step.exit_code for step in done if step.failed]
        exit_code = codes[0] if codes else max(step.exit_code for step in done)
        record(row, done, exit_code)
    return Run(file.stem, location, done, [step.job for step in steps[len(done) :]], exit_code)


def _for_each_archive(steps: list[Step]) -> list[Step]:
    archives = load_catalog().archives
    expanded = []
    for step in steps:
        if step.job != "ingest" or "archive" in step.options:
            expanded.append(step)
        elif archives:
            expanded += [Step(step.job, step.options | {"archive": one}) for one in archives]
        else:
            raise UsageError(
                f"There is no archive to ingest. List some under `archives` in {FILE_NAME}; "
                "`prpd-batch init` writes one."
            )
    return expanded


def _on_clusters(step: Step, scheduler: str | None, address: str | None) -> Step:
    options = dict(step.options)
    if scheduler and step.takes("scheduler"):
        options |= {"scheduler": scheduler, "workers": None}
    if address and step.takes("address"):
        options["address"] = address
    return Step(step.job, options)


def _may_follow(step: Step, done: list[StepOutcome]) -> bool:
    """A failure ends the run, unless it is one archive's and another has been or may be read.

    The report follows a failed `score` all the same, and says what has no diagnosis.
    """
    failed = {earlier.job for earlier in done if earlier.failed}
    if step.job == "report":
        failed.discard("score")
    if failed == {"ingest"}:
        return step.job == "ingest" or any(s.job == "ingest" and not s.failed for s in done)
    return not failed


def _perform(step: Step, store: str) -> StepOutcome:
    log.info("Running %s.", step.job)
    started = time.monotonic()
    try:
        result = step.function(**step.options, store=store)
        exit_code, summary = getattr(result, "exit_code", 0), result.summary()
    except (PrpdError, OSError) as error:
        log.error("Error: %s", error)
        result, exit_code, summary = None, getattr(error, "exit_code", 1), str(error)
    seconds = round(time.monotonic() - started, 3)
    return StepOutcome(step.job, step.options, exit_code, seconds, summary, result)


def _record(
    location: str,
    workflow: str,
    started_ns: int,
    row: int | None,
    steps: list[StepOutcome],
    exit_code: int | None,
) -> int | None:
    """Called at the start too, so that a run which was killed shows as unfinished."""
    brief = [
        replace(s, result=None, summary="\n".join(s.summary.splitlines()[:_SUMMARY_LINES]))
        for s in steps
    ]
    failed = any(step.failed for step in steps)
    cells = {
        "workflow": workflow,
        "started": started_ns,
        "ended": started_ns if exit_code is None else time.time_ns(),
        "outcome": "unfinished" if exit_code is None else "failed" if failed else "done",
        "exit_code": -1 if exit_code is None else exit_code,
        "steps": msgspec.json.encode(brief).decode(),
        "version": __version__,
    }
    try:
        return Store(location).write(f"Run {workflow}", partial(write_run, row, cells))
    except (PrpdError, OSError):
        # Before the first ingest there is no store, and a failed step has named what is wrong.
        if exit_code is None or failed:
            return None
        raise
