"""The pages in real browsers, opened as files with no network."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from PIL import Image
from playwright.sync_api import sync_playwright

from prpd_batch.reporting.pages.folder import asset_page
from tests.alarms.site import Site

AWKWARD = "</script><img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("browsed"))
    for channel in (1, 2, 3):
        site.record(
            "gis-bay-1",
            range(-69, -3) if channel == 1 else [-4],
            "void" * (channel == 1),
            channel=channel,
        )
    site.record("gis-bay-1", range(-3, 1), "void", typical=1.5e-10)
    site.record("gis-bay-1", 0, channel=2, typical=1e-9)
    site.record("gis-bay-12", [-1, 0], "corona_air")
    site.record("transformer", [-30, -29, -28])
    site.record(AWKWARD.replace("/", ""), 0, "void")
    site.manifest(f"path,asset,medium,labels\ntransformer,,oil,none\n<*,{AWKWARD},,\n")
    site.night()
    alarm = next(a for a in site.status().open_alarms if a.asset == "gis-bay-12")
    site.label(acknowledge=alarm.id, note="outage in May", by="day shift")
    site.report()
    return site


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        no_hosts = ["--host-resolver-rules=MAP * ~NOTFOUND"]
        yield playwright.chromium.launch(executable_path=chromium, args=no_hosts)


@pytest.fixture
def tab(browser, site):
    tab, requests, problems = browser.new_page(), [], []
    tab.on("request", lambda request: requests.append(request.url))
    for event in ("pageerror", "requestfailed", "dialog"):
        tab.on(event, lambda problem: problems.append(problem))
    tab.goto((site.out / "index.html").as_uri())
    yield tab
    assert not problems
    assert all(url.startswith(site.out.as_uri()) for url in requests)
    tab.close()


def names(tab):
    return tab.locator("#fleet tbody tr:visible a").all_text_contents()


def open_asset(tab, name):
    tab.locator("#fleet").get_by_text(name, exact=True).click()
    tab.wait_for_selector(".pane svg")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("gis bay 1", ["gis-bay-1"]),
        ("GIS-BAY", ["gis-bay-1", "gis-bay-12"]),
        ("bay12", ["gis-bay-12"]),
        ("high", ["gis-bay-1"]),
        ("corona_air acknowledged", ["gis-bay-12"]),
        ("void grown", ["gis-bay-1"]),
    ],
)
def test_the_filter_matches_as_people_expect(tab, text, expected):
    tab.fill("#filter", text)
    assert names(tab) == expected


def test_back_returns_to_the_same_view(tab):
    tab.click("th:has-text('Latest recording')")
    assert names(tab)[0] == "transformer"
    tab.click(".tiles .low")
    tab.click(".tiles .high")
    assert names(tab) == ["transformer", "gis-bay-1"]
    tab.fill("#filter", "oil")
    open_asset(tab, "transformer")
    tab.go_back()
    assert (tab.input_value("#filter"), names(tab)) == ("oil", ["transformer"])
    tab.fill("#filter", "")
    assert names(tab) == ["transformer", "gis-bay-1"]


def test_any_recording_opens_and_two_share_one_scale(tab):
    open_asset(tab, "gis-bay-1")
    channel = tab.locator(".channel").first
    panes = channel.locator(".pane")

    def times():
        return [text[:10] for text in channel.locator(".pane h4").all_text_contents()]

    reason = tab.locator(".alarm").first.inner_text()
    assert times()[0] == re.search(r"grown .* since (\S+),", reason)[1]
    left, right = (panes.nth(n).locator("svg text").all_text_contents() for n in (0, 1))
    assert left == right
    heights = [panes.nth(n).locator("svg svg").get_attribute("height") for n in (0, 1)]
    assert float(heights[0]) < float(heights[1]) / 2

    cell = channel.locator(".strip button").first
    cell.click()
    assert cell.get_attribute("title").startswith(times()[1])
    assert "--as void" in panes.nth(1).inner_text()
    channel.locator(".trend circle").nth(6).click(modifiers=["Shift"])
    opened = times()
    assert opened[0] != opened[1]
    channel.get_by_label("Logarithmic axis").check()
    tab.reload()
    assert times() == opened
    assert "100 pC" in panes.first.locator("svg").first.text_content()
    assert tab.locator("#phases figure").count() == 3


def test_a_note_stands_by_its_alarm_and_names_stay_text(tab):
    open_asset(tab, "gis-bay-12")
    assert "outage in May" in tab.locator(".alarm.acknowledged").inner_text()
    tab.go_back()
    open_asset(tab, AWKWARD)
    assert tab.title() == AWKWARD


def test_an_old_report_says_so_on_every_page(tab):
    assert tab.locator("#stale").is_hidden()
    tab.clock.set_fixed_time("2199-01-01")
    tab.reload()
    assert "days old" in tab.locator("#stale:visible").inner_text()
    open_asset(tab, "gis-bay-1")
    assert "days old" in tab.locator("#stale:visible").inner_text()


def test_nothing_is_cut_off_on_a_phone(tab, site):
    tab.set_viewport_size({"width": 390, "height": 800})
    assert tab.locator("#fleet td:nth-child(4)").first.bounding_box()["width"] > 300
    for page in ("index.html", "model.html", "families.html", asset_page("gis-bay-1")):
        tab.goto((site.out / page).as_uri())
        assert tab.evaluate("document.documentElement.scrollWidth") == 390
    for part in tab.locator(".trend, .pane .prpd:visible, .strip button:last-of-type").all():
        assert part.bounding_box()["x"] + part.bounding_box()["width"] <= 390


def test_a_printed_page_is_whole_dated_and_fit_to_send(tab, site):
    if not shutil.which("pdftotext"):
        pytest.skip("Poppler is not installed")
    open_asset(tab, "gis-bay-1")
    plots = tab.locator(".pane .prpd, #phases .prpd").count()
    tab.pdf(path="asset.pdf", format="A4")
    text = subprocess.check_output(["pdftotext", "-raw", "asset.pdf", "-"], text=True)
    assert re.search(r"report of \d{4}-\d\d-\d\d", text)
    assert not re.search(f"prpd-batch|{site.archive.parent.name}|transformer|MPD 800", text)
    # A plot that is cut in two has its image on two sheets, and its axis on one.
    images = subprocess.check_output(["pdfimages", "-list", "asset.pdf"], text=True).splitlines()[
        2:
    ]
    axes = [n for n, sheet in enumerate(text.split("\f"), 1) for _ in range(sheet.count("270°"))]
    assert [int(line.split()[0]) for line in images] == axes
    assert len(axes) == plots
    subprocess.run(["pdftoppm", "-r", "40", "-l", "1", "-png", "asset.pdf", "sheet"], check=True)
    colours = {colour for _, colour in Image.open(next(Path().glob("sheet*"))).getcolors(10**6)}
    assert (0xC9, 0x56, 0x4B) in colours  # the strip's colour for PD


def test_firefox_draws_the_same_plots(site, tmp_path):
    if not (firefox := shutil.which("firefox-esr") or shutil.which("firefox")):
        pytest.skip("Firefox is not installed")
    # Sent to a proxy on loopback that is not there, its own requests reach no host.
    settings = {
        "type": 1,
        "socks": "127.0.0.1",
        "socks_port": 1,
        "socks_remote_dns": True,
        "failover_direct": False,
    }
    lines = (f'user_pref("network.proxy.{k}", {json.dumps(v)});\n' for k, v in settings.items())
    (tmp_path / "user.js").write_text("".join(lines))
    page = (site.out / asset_page("gis-bay-1")).as_uri()
    command = [firefox, "--headless", "--profile", tmp_path, "--window-size", "1200,1000"]
    subprocess.run(
        [*command, "--screenshot", tmp_path / "page.png", page],
        check=True,
        capture_output=True,
        timeout=120,
    )
    picture = Image.open(tmp_path / "page.png").convert("RGB")
    for left in (0, 600):
        counts = {
            colour: n for n, colour in picture.crop((left, 400, left + 600, 1000)).getcolors(10**6)
        }
        assert counts[0x43, 0x53, 0xC8] > 400  # cells with one pulse
