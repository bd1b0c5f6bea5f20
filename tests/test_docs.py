"""The manual's commands and programs, run in the site that the demo leaves."""

import re
import shlex
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

import prpd_batch
from prpd_batch.cli import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EFFORT = 0.003
# These have tests of their own, and are only parsed here.
ELSEWHERE = {"demo", "--scheduler", "--address", "--workers"}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    done = prpd_batch.demo(tmp_path_factory.mktemp("demo"), size=0.2, effort=EFFORT)
    retrain = Path(done.site, "workflows/retrain.yaml")
    retrain.write_text(re.sub(r"- train\b", f"- train: {{effort: {EFFORT}}}", retrain.read_text()))
    return done


def test_the_demo_fits_three_models_and_ends_by_naming_the_report(demo):
    assert list(demo.training.models) == ["superposed", "joint", "baseline"]
    assert demo.summary().endswith(f"Open {demo.page}")
    assert "simulated" in Path(demo.page).read_text().lower()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_what_a_page_shows_works(page, demo, tmp_path, monkeypatch):
    monkeypatch.chdir(demo.site)

    def first(column):
        return prpd_batch.open_store()["recordings"][column].values[0]

    examples = {
        "/srv/prpd": lambda: tmp_path / "site",
        "/mnt/pd": lambda: "archive",
        "bay3/2026-04-03/unit1.1.Q": lambda: first("path"),
        "bay3/2026-04-03": lambda: first("path"),
        "recording.PD": lambda: f"archive/{first('path')}",
        "corona": lambda: "corona_air",
        "bay3": lambda: first("asset"),
        "7394baad0d": lambda: prpd_batch.status().open_alarms[0].id,
    }
    for line in "".join(blocks(page, "console")).splitlines():
        words = shlex.split(line, comments=True)
        if "-m" in words:
            assert (
                (ROOT / words[words.index("-m") + 1].replace(".", "/")).with_suffix(".py").exists()
            )
        if words[:1] != ["$"] or "prpd-batch" not in words:
            continue
        name, *words = words[words.index("prpd-batch") + 1 :]
        if ELSEWHERE & {name, *words}:
            typer.main.get_command(app).commands[name].make_context(name, words)
            continue
        words = [str(examples[word]()) if word in examples else word for word in words]
        brief = {"train": ["--effort", str(EFFORT)], "simulate": ["--size", "0.1"]}.get(name, [])
        result = CliRunner().invoke(app, [name, *words, *brief], catch_exceptions=False)
        assert result.exit_code == 0, f"{line}\n{result.output}"
    names = {}
    for program in blocks(page, "python"):
        exec(re.sub('"(bay3.*?)"', lambda found: repr(examples[found[1]]()), program), names)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
