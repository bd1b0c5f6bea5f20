import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas
import pytest
from bs4 import BeautifulSoup
from PIL import Image

import prpd_batch
from prpd_batch import PrpdError
from prpd_batch.pd.verdict import REASONS
from tests.alarms.site import Site, brief
from tests.exports import run

AWKWARD = ["<img src=x onerror=alert(1)>", "../../up", "CON", "Bay 1", "bay 1", "变压器 {{7*7}}"]


def page(path):
    return BeautifulSoup(Path(path).read_text("utf-8"), "html.parser")


def asset_pages(out):
    links = page(out / "index.html").select("#fleet tbody a")
    return {link.text: out / link["href"] for link in links}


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


def test_an_assets_page_shows_its_pulses_where_they_are_in_their_own_unit(reported):
    site, _ = reported
    pages = asset_pages(site.out)
    gis = page(pages["gis"])
    assert "particle_sf6 appeared on" in gis.select_one(".alarm").text
    assert len(gis.select(".similar figure")) == 3
    cells, frame, _ = (pages["gis"].parent / image["src"] for image in gis.select(".prpd img"))
    filled = np.asarray(Image.open(cells)) > 0
    rows, columns = np.nonzero(filled)
    assert np.median(columns) / filled.shape[1] == pytest.approx(0.75, abs=0.02)
    assert np.median(rows) > filled.shape[0] / 2
    assert "Magnitude (pC)" in frame.read_text("utf-8")
    late = page(pages["late"])
    assert not re.search("pC|Q_IEC", late.select_one(".facts dl").text)
    assert "V)" in (pages["late"].parent / late.select(".prpd img")[1]["src"]).read_text("utf-8")


def test_the_pages_work_in_a_browser_with_no_network(reported):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    from playwright.sync_api import sync_playwright

    site, result = reported
    with sync_playwright() as playwright:
        no_hosts = ["--host-resolver-rules=MAP * ~NOTFOUND"]
        browser = playwright.chromium.launch(executable_path=chromium, args=no_hosts)
        tab, requests, problems = browser.new_page(), [], []
        tab.on("request", lambda request: requests.append(request.url))
        for event in ("pageerror", "requestfailed", "dialog"):
            tab.on(event, lambda problem: problems.append(problem))
        tab.goto(Path(result.page).as_uri())
        names = tab.locator("#fleet tbody tr:visible a").all_text_contents
        assert tab.locator("#stale").is_hidden()

        tab.fill("#filter", "CORONA persistent")
        assert names() == ["line"]
        tab.fill("#filter", "")
        tab.click(".tiles .low")
        tab.click(".tiles .high")
        assert names() == ["gis", "late", "line"]
        tab.click("th:has-text('Latest recording')")
        assert names()[0] == "late"
        tab.click("th:has-text('Latest recording')")
        assert names()[-1] == "late"

        tab.click("#fleet a:text-is('gis')")
        tab.wait_for_load_state()
        assert tab.locator("h1").inner_text() == "gis high risk"
        for path in (asset_pages(site.out)[AWKWARD[0]], site.out / "model.html"):
            assert tab.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
            tab.goto(path.as_uri())

        tab.clock.set_fixed_time("2199-01-01")
        tab.click("nav a:text('Fleet')")
        assert "days old" in tab.locator("#stale:visible").inner_text()
    assert not problems
    assert all(url.startswith(site.out.as_uri()) for url in requests)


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
    texts = {name: page(path).main.text for name, path in asset_pages(site.out).items()}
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


def test_a_store_of_nothing_but_rejected_files_says_so(site):
    (site.archive / site.record("bay", 0)[0]).write_bytes(b"12345")
    site.ingest()
    assert "no recordings" in page(site.report().page).select_one(".caveat").text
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
    texts = {name: page(path).main.text for name, path in asset_pages(site.out).items()}
    assert "no pulse at all" in texts["dead"]
    assert "Window 1 of 3" in texts["long"]
    assert "42 a.u." in texts["list"]
    assert not any(re.search(r"\bnan\b|None", text) for text in texts.values())
    assert site.status().open_alarms[0].rate_hz is None


def test_a_store_with_no_model_has_no_quiet_asset(site):
    site.record("bay", 0)
    site.ingest()
    index = page(site.report().page)
    assert "no model" in index.select_one(".caveat").text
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
    for path in out.rglob("*.html"):
        assert "fitted on simulated data" in page(path).select_one(".caveat").text
    assert any(page(path).select("[alt*='by source']") for path in asset_pages(out).values())
    model = page(out / "model.html")
    assert all(map(model.select, (".confusion", "[alt='Loss curves']", "[alt=Calibration]")))

    before = files(out)
    prpd_batch.report(store=trained)
    assert [path.name for path, time in files(out).items() if time != before[path]] == [
        "index.html"
    ]
    next(out.glob("plots/*.svg")).unlink()

    catalog.unlink()
    night = subprocess.run([sys.executable, "-c", QUIET_NIGHT, out, trained], capture_output=True)
    assert night.stdout.decode().strip() == "{'overdue'} False", night.stderr.decode()
    assert set(files(out)) == set(before)
    assert all("data overdue" in page(path).text for path in asset_pages(out).values())
