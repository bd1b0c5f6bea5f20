"""The command as a process, and the package as an import."""

import json
import os
import re
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import prpd_batch
from tests.exports import run, write_fleet

ROOT = Path(__file__).parents[1]
IMPORTING = """
import os, sys
before = dict(os.environ)
import prpd_batch.cli
print(sorted({"numpy", "pandas", "torch"} & set(sys.modules)))
prpd_batch.status
print(sorted(name for name in os.environ if os.environ[name] != before.get(name)))
"""


def test_importing_is_light_and_leaves_the_environment_alone():
    bare = {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}
    done = subprocess.run(
        [sys.executable, "-c", IMPORTING], capture_output=True, text=True, env=bare
    )
    assert done.stdout.split() == ["[]", "[]"], done.stderr


def test_the_version_is_the_projects():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert run("--version").stdout == f"prpd-batch {project['version']}\n"


def test_whatever_is_imported_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    wanted = [*project["dependencies"], *project["optional-dependencies"]["intake"]]
    declared = {re.match(r"[\w-]+", line)[0] for line in wanted}
    source = "".join(path.read_text() for path in (ROOT / "prpd_batch").rglob("*.py"))
    imported = set(
        re.findall(r"^ *(?:from|import) (\w+)[\w.]*(?: import .*| as \w+)?$", source, re.M)
    )
    owners = packages_distributions()
    for name in imported - sys.stdlib_module_names - {"prpd_batch"}:
        assert declared & {owner.lower().replace("_", "-") for owner in owners[name]}, name


def test_names_neither_drive_nor_fail_a_terminal(archive, store):
    write_fleet(archive, 2)
    (archive / "manifest.csv").write_text("path,asset\nbay0,a\x1b[2Jb\nbay1,Бухта\n", "utf-8")
    prpd_batch.ingest(archive, store=store)
    windows = {"env": os.environ | {"PYTHONIOENCODING": "cp1252"}, "encoding": "utf-8"}
    shown = run("status", "--store", store, **windows).stdout
    assert "a\\x1b[2Jb" in shown
    assert "\\u0411" in shown
    alarms = json.loads(run("status", "--store", store, "--json", **windows).stdout)["open_alarms"]
    assert {alarm["asset"] for alarm in alarms} == {"a\x1b[2Jb", "Бухта"}
