"""The shipped workflows, in a site that `init` wrote."""

import json
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

from prpd_batch import init, open_store, run
from prpd_batch.catalog import using_site
from prpd_batch.cli import app
from prpd_batch.errors import UsageError
from prpd_batch.jobs.workflow import JOBS, find_workflow, read_steps
from tests.exports import write_fleet


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new, 1))


def outcomes(result):
    return [(step.job, step.exit_code) for step in result.steps]


def recorded(site):
    runs = open_store(site / "prpd-store")["runs"]
    return list(
        zip(
            *(runs[name].values.tolist() for name in ("workflow", "outcome", "exit_code")),
            strict=True,
        )
    )


@pytest.fixture(scope="module")
def retrained(tmp_path_factory):
    init(site := tmp_path_factory.mktemp("site"))
    write_fleet(site / "archive", 6)
    (site / "archive/manifest.csv").write_text("path,labels\n*,corona\nbay2,none\n")
    recipe = site / "workflows/retrain.yaml"
    edit(recipe, "- train ", "- train: {models: joint, effort: 0.005} ")
    return site, run(recipe)


@pytest.fixture
def site(retrained, tmp_path):
    """A site with a model, whose archive is a new one of a single pulse list."""
    shutil.copytree(retrained[0] / "prpd-store", tmp_path / "prpd-store")
    init(tmp_path)
    (tmp_path / "archive/manifest.csv").write_text("path,unit\n*,pC\n")
    (tmp_path / "archive/new.csv").write_text("phase,charge\n" + "265,40\n275,42\n" * 200)
    return tmp_path


def test_retrain_takes_a_new_site_to_its_first_diagnoses(retrained):
    site, result = retrained
    assert outcomes(result) == [("ingest", 0), ("train", 0), ("score", 0), ("report", 0)]
    assert recorded(site) == [("retrain", "done", 0)]
    assert result.steps[-1].result.accuracy[0].coverage.scored == 6


def test_nightly_carries_on_past_a_rejected_file_and_is_safe_to_repeat(site):
    (site / "archive/cut.csv").write_text("phase,charge\n10,5\n20,6\n30")
    first = CliRunner().invoke(app, ["run", "nightly", "--json"])
    steps = json.loads(first.stdout)["steps"]
    assert first.exit_code == 3
    assert [step["job"] for step in steps] == ["ingest", "score", "report", "verify", "prune"]
    assert (steps[0]["result"]["added"], steps[1]["result"]["recordings"]) == (1, 1)

    again = run("nightly")
    assert (again.steps[0].result.added, again.steps[1].result.recordings) == (0, 0)
    assert again.summary().endswith("nightly: done (exit code 0)")
    assert recorded(site)[1:] == [("nightly", "done", 3), ("nightly", "done", 0)]


def test_backfill_reads_the_archives_that_are_there_and_still_fails_for_one_that_is_not(site):
    edit(site / "catalog.yaml", "[archive]", "[unmounted, archive]")
    result = run("backfill")
    assert outcomes(result) == [
        ("ingest", 1),
        ("ingest", 0),
        ("score", 0),
        ("verify", 0),
        ("prune", 0),
    ]
    assert (result.exit_code, result.steps[2].result.recordings) == (1, 1)


def test_a_failed_step_ends_the_run_and_is_recorded(site):
    shutil.rmtree(site / "archive")
    result = run("nightly")
    assert (outcomes(result), result.skipped[0]) == ([("ingest", 1)], "score")
    assert "mounted" in result.summary()
    assert recorded(site)[-1] == ("nightly", "failed", 1)


def test_a_run_that_was_cut_short_shows_as_unfinished(site, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("prpd_batch.jobs.run._perform", interrupt)
    with pytest.raises(KeyboardInterrupt):
        run("nightly")
    assert recorded(site)[-1] == ("nightly", "unfinished", -1)


def test_paths_in_a_recipe_start_at_its_file(site):
    recipe = site / "workflows/mine.yml"
    recipe.write_text("steps:\n- export: {table: diagnoses, file: ../out.csv}\n")
    assert run("mine").exit_code == 0
    assert (site / "out.csv").read_text("utf-8-sig").startswith("path,")


def test_the_shipped_workflows_need_no_site(tmp_path):
    with using_site(tmp_path):
        assert read_steps(find_workflow("nightly")[0])[0].job == "ingest"
        with pytest.raises(UsageError, match="no archive to ingest"):
            run("nightly")
        with pytest.raises(UsageError, match="Did you mean 'nightly'"):
            run("nighly")


def test_every_job_can_be_a_step(tmp_path):
    steps = [job if job != "export" else {job: {"table": "diagnoses", "file": "a"}} for job in JOBS]
    (recipe := tmp_path / "all.yaml").write_text(json.dumps({"steps": steps}))
    assert tuple(step.job for step in read_steps(recipe)) == JOBS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("stpes: [ingest]", "Did you mean 'steps'"),
        ("steps: [ingest, scroe]", "step 2.*Did you mean 'score'"),
        ("steps: [ingest, score: {worker: 2}]", "Did you mean 'workers'"),
        ("steps: [ingest, score: {workers: many}]", "Expected `int"),
        ("steps:\n- score:\n  workers: 2", "indented under"),
        ("steps: [ingest, export]", "missing required field `table`"),
        ("steps: []", "no steps"),
    ],
)
def test_a_wrong_recipe_is_refused_before_anything_runs(tmp_path, text, message):
    (recipe := Path(tmp_path, "mine.yaml")).write_text(text)
    with pytest.raises(UsageError, match=message):
        run(recipe, store=tmp_path / "store")
    assert not (tmp_path / "store").exists()
