import base64
import io
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas
import pytest
from bs4 import BeautifulSoup
from PIL import Image
from typer.testing import CliRunner

import prpd_batch
from prpd_batch import PrpdError
from prpd_batch.cli import app
from prpd_batch.pd.verdict import REASONS
from prpd_batch.reporting.pages import pictures as pictures_module
from tests.alarms.site import Site, brief
from tests.exports import run

AWKWARD = ["<img src=x onerror=alert(1)>", "../../up", "CON", "Bay 1", "bay 1", "变压器 {{7*7}}"]


def page(path):
    return BeautifulSoup(Path(path).read_text("utf-8"), "html.parser")


def asset_pages(out):
    links = page(out / "index.html").select("#fleet tbody a")
    return {link.text: out / link["href"] for link in links}


def listed(path):
    """The recordings that a page can open, oldest first."""
    return list(json.loads(page(path).select_one("#recordings").text).values())


def files(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def reported(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("reported"))
    site.record("gis", range(-5, -1))
    site.record("gis", [-1, 0], "particle_sf6", typical=3e-12)
    site.record("line", range(-5, 1), "corona_air", typical=1e-9)
    site.record("late", [-30, -29, -28])
    site.record("once", [-2, -1])
    site.record("once", 0, "void")
    for number in range(len(AWKWARD)):
        site.record(f"n{number}", 0)
    [cut] = site.record("<b>cut", 0)
    (site.archive / cut).write_bytes(b"12345")
    rows = "".join(f"n{number},{name},none,\n" for number, name in enumerate(AWKWARD))
    site.manifest(f"path,asset,labels,unit\n{rows}late,,,V\n")
    site.ingest()
    site.score()
    return site, site.report()


def test_the_first_page_ranks_the_fleet_and_tells_what_is_new(reported):
    site, result = reported
    assert result.page == str(site.out / "index.html")
    index = page(result.page)
    rows = [(row.a.text, row["data-standing"]) for row in index.select("#fleet tbody tr")]
    assert rows[:4] == [("gis", "high"), ("late", "low"), ("line", "low"), ("once", "unconfirmed")]
    assert set(rows[4:]) == {(name, "quiet") for name in AWKWARD}
    assert [link.text for link in index.select("#new a")] == ["gis", "late", "line"]
    assert index.select_one("#rejected li code").text.startswith("<b>cut/")


def test_names_stay_text_and_give_safe_distinct_files(reported):
    site, _ = reported
    pages = asset_pages(site.out)
    assert len({str(path).lower() for path in pages.values()}) == len(pages)
    for name in AWKWARD:
        assert pages[name].resolve().parent == site.out / "assets"
        assert pages[name].name.isascii()
        assert page(pages[name]).title.text == name
        assert not page(pages[name]).select("[onerror]")


def test_an_assets_page_holds_each_recording_with_its_pulses_where_they_are(reported):
    site, _ = reported
    pages = asset_pages(site.out)
    assert "Free particle in SF6 appeared on" in page(pages["gis"]).select_one(".alarm").text
    recordings = listed(pages["gis"])
    assert [one["status"] for one in recordings] == ["no PD"] * 4 + ["PD"] * 2
    assert len(recordings[-1]["similar"]) == 3
    assert recordings[-1]["command"].endswith(f"{recordings[-1]['path']}' --as particle_sf6")
    picture = recordings[-1]["picture"]
    image = json.loads(page(pages["gis"]).select_one("#images").text)[picture["file"]]
    assert (site.out / "plots" / recordings[-1]["similar"][0]["picture"]["file"]).exists()
    filled = np.asarray(Image.open(io.BytesIO(base64.b64decode(image)))) > 0
    (rows, columns), (log_rows, log_columns) = (
        np.nonzero(filled[99::-1]),
        np.nonzero(filled[:99:-1]),
    )
    assert (np.median(columns) / 125, np.median(log_columns) / 64) == pytest.approx(
        (0.75, 0.75), abs=0.02
    )
    assert np.median(rows) / 100 * picture["scale"] == pytest.approx(3e-12, rel=0.15)
    assert 2 ** ((np.median(log_rows) + picture["base"]) / 8) == pytest.approx(3e-12, rel=0.15)
    assert not re.search("pC|Q_IEC", str(listed(pages["late"])[-1]["facts"]))


def test_a_page_opens_on_an_axis_that_shows_the_pulses(site):
    for name in ("low", "right", "high"):
        site.record(name, 0, "void")
    site.manifest("path,charge_scale\nlow,2pC\nright,2pC+200pC+50nC\nhigh,50nC\n")
    site.night()
    site.report()
    pictures = {name: listed(path)[0]["picture"] for name, path in asset_pages(site.out).items()}
    assert {name for name, picture in pictures.items() if picture["linear"]} == {"right"}
    assert pictures["right"]["scale"] == 2e-10


def test_the_terminal_has_the_alarms_first_and_accuracy_on_request(reported):
    site, _ = reported
    brief, whole = (
        CliRunner().invoke(app, ["report", "--store", str(site.store), *more]).stdout
        for more in ([], ["--accuracy"])
    )
    assert brief.startswith("10 assets have 3 open alarms")
    assert ("exact set" in brief, "exact set" in whole, whole.startswith(brief)) == (
        False,
        True,
        True,
    )


def test_a_scheduler_hears_of_each_alarm_and_rejected_file_once(site):
    site.record("bay", [-1, 0], "particle_sf6")
    (site.archive / site.record("cut", 0)[0]).write_bytes(b"12345")
    site.night()
    site.status()
    first = json.loads(run("report", "--store", site.store, "--json").stdout)
    [alarm] = first["new_alarms"]
    assert (alarm["asset"], alarm["level"], first["page"]) == ("bay", "high", None)
    assert (first["highest_new_risk"], len(first["newly_rejected"])) == (alarm["risk"], 1)

    before, second = site.commit(), site.report()
    assert (second.new_alarms, second.newly_rejected, second.highest_new_risk) == ([], [], 0)
    assert (brief(second.open_alarms), site.commit()) == ([("bay", "particle_sf6")], before)
    assert page(second.page).select_one("#lately a").text == "bay"


def test_two_reports_at_once_announce_each_alarm_once_between_them(site, monkeypatch):
    site.record("bay", [-1, 0], "void")
    (site.archive / site.record("cut", 0)[0]).write_bytes(b"12345")
    site.ingest()
    site.score()
    told = []

    def overtake(*_):
        told.append(prpd_batch.report(store=site.store))

    monkeypatch.setattr("prpd_batch.jobs.report.write_pages", overtake)
    told.append(site.report())
    assert [(len(one.new_alarms), len(one.newly_rejected)) for one in told] == [(1, 1), (0, 0)]


def test_pages_and_exports_give_the_reason_for_a_status_and_what_was_confirmed(site):
    site.record("quiet", 0, status="no_pd:only_noise")
    site.record("new", 0, "void", "unknown:unchecked_setup")
    site.record("opened", 0, status="no_pd:only_noise")
    site.night()
    site.label("opened", "void")
    site.report()
    texts = {name: listed(path)[0]["reason"] for name, path in asset_pages(site.out).items()}
    assert REASONS["only_noise"] in texts["quiet"]
    assert "PD activity, type not confirmed" in page(site.out / "index.html").main.text
    assert "The model suggests void" in texts["new"]
    assert "An engineer has confirmed it" in texts["opened"]
    prpd_batch.export("diagnoses", "out.csv", store=site.store)
    table = pandas.read_csv("out.csv", keep_default_na=False)
    assert table[["asset", "reason", "labels", "confirmed"]].values.tolist() == [
        ["new", "unchecked_setup", "void", ""],
        ["opened", "only_noise", "", "void"],
        ["quiet", "only_noise", "", ""],
    ]


def test_other_files_in_the_folder_are_never_touched(site):
    site.record("bay", 0, "void")
    site.night()
    theirs = [
        site.out / name for name in ("index.html", "assets/a-0123456789ab.html", "plots/a.png")
    ]
    for path in theirs:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("mine")
    with pytest.raises(PrpdError, match=r"index\.html was not written by prpd-batch"):
        site.report()
    assert theirs.pop(0).rename(site.out / "home.html").read_text() == "mine"
    assert len(site.report().new_alarms) == 1

    old = asset_pages(site.out)["bay"]
    site.record("bay", 0, "void", count=900)
    site.manifest("path,asset\nbay,renamed\n")
    site.night()
    count = len(files(site.out))
    site.report()
    assert (old.exists(), len(files(site.out))) == (False, count)
    assert [path.read_text() for path in theirs] == ["mine", "mine"]
    for out in (site.out / "home.html", "s3://bucket/pages"):
        with pytest.raises(PrpdError, match="folder"):
            prpd_batch.report(out, store=site.store)


def test_nightly_pages_draw_only_what_is_new_and_equal_pages_made_afresh(site, monkeypatch):
    def texts(out):
        dates = re.compile(r'<time id="date".*?</time>|content="prpd-batch \w+"')
        paths = [*asset_pages(out).values(), out / "index.html"]
        pages = [dates.sub("", path.read_text("utf-8")) for path in paths]
        return [*pages[:-1], pages[-1].partition('<table id="fleet">')[2]]

    def night(number):
        site.night()
        drawn.clear()
        site.report()
        count = len(drawn)
        prpd_batch.report(site.out.with_name(f"fresh{number}"), store=site.store)
        assert texts(site.out) == texts(site.out.with_name(f"fresh{number}"))
        return count

    drawn, draw = [], pictures_module._by_count
    monkeypatch.setattr(pictures_module, "_by_count", lambda cells: drawn.append(1) or draw(cells))
    site.record("quiet", range(-5, -1))
    site.record("bay", range(-66, -3), count=100)
    site.record("bay", [-3, -2], "void")
    assert night(0) == 4 + 60
    untouched = asset_pages(site.out)["quiet"].stat().st_mtime_ns
    site.record("bay", -1, "void")
    assert night(1) == 1
    assert asset_pages(site.out)["quiet"].stat().st_mtime_ns == untouched

    site.manifest("path,labels\nquiet,none\n")
    with asset_pages(site.out)["bay"].open("r+b") as file:  # as a power cut may leave them
        file.truncate(5000)
    (site.out / "index.html").write_bytes(b"")
    night(2)
    assert "in the manifest" in str(listed(asset_pages(site.out)["quiet"])[0]["facts"])


def test_a_store_of_nothing_but_rejected_files_says_so(site):
    (site.archive / site.record("bay", 0)[0]).write_bytes(b"12345")
    site.ingest()
    assert "no recordings" in page(site.report().page).select_one("#caveats").text
    assert "1 rejected files" in site.status().summary()
    assert prpd_batch.export("alarms", "alarms.csv", store=site.store).rows == 0


def test_empty_long_and_untimed_recordings_have_pages(site):
    site.record("dead", 0, status="no_signal", count=0)
    site.record("long", 0, "void", duration_s=150)
    (site.archive / "list").mkdir()
    (site.archive / "list/a.csv").write_text("phase,charge\n" + "265,40\n275,42\n" * 50)
    site.verdicts["list/a.csv"] = ("void", "pd")
    site.manifest("path,unit\nlist,a.u.\n")
    site.night()
    site.report()
    pages = asset_pages(site.out)
    texts = {name: page(path).main.text + str(listed(path)) for name, path in pages.items()}
    assert "no pulse at all" in texts["dead"]
    assert listed(pages["long"])[0]["picture"]["windows"] == 3
    assert "42 a.u." in texts["list"]
    assert not any(re.search(r"\bnan\b|None", text) for text in texts.values())
    assert site.status().open_alarms[0].rate_hz is None


def test_a_store_with_no_model_has_no_quiet_asset(site):
    site.record("bay", 0)
    site.ingest()
    index = page(site.report().page)
    assert "no model" in index.select_one("#caveats").text
    assert index.select_one(".tiles .quiet b").text == "0"
    assert "no diagnosis" in page(asset_pages(site.out)["bay"]).select_one(".alarm").text


QUIET_NIGHT = """
import sys, prpd_batch
result = prpd_batch.report(sys.argv[1], store=sys.argv[2])
print({alarm.source for alarm in result.new_alarms}, "torch" in sys.modules)
"""


def test_a_fitted_models_pages_and_a_quiet_night_that_raises_overdue_without_torch(
    trained, tmp_path
):
    out, catalog = tmp_path / "pages", tmp_path / "catalog.yaml"
    patient = "{overdue_factor: 1000000, overdue_days: 36500}"
    catalog.write_text(f"metadata: {{prpd_batch: {{report: pages, alarms: {patient}}}}}")
    prpd_batch.score(store=trained)
    assert "overdue" not in {alarm.source for alarm in prpd_batch.report(store=trained).open_alarms}
    for path in {*out.rglob("*.html")} - {out / "families.html"}:
        assert "fitted on simulated data" in page(path).select_one("#caveats").text
    assert any(listed(path)[-1]["picture"]["by_source"] for path in asset_pages(out).values())
    model = page(out / "model.html")
    assert all(map(model.select, (".confusion", "[alt='Loss curves']", "[alt=Calibration]")))

    assert "That is too few to rely on" in model.select_one("#trust li:-soup-contains('void')").text

    before = files(out)
    prpd_batch.report(store=trained)
    written = {path.name for path, time in files(out).items() if time != before[path]}
    assert written == {"index.html", "prpd-date.js"}
    next(out.glob("plots/*.svg")).unlink()

    catalog.unlink()
    night = subprocess.run([sys.executable, "-c", QUIET_NIGHT, out, trained], capture_output=True)
    assert night.stdout.decode().strip() == "{'overdue'} False", night.stderr.decode()
    assert set(files(out)) == set(before)
    assert all("data overdue" in page(path).text for path in asset_pages(out).values())
