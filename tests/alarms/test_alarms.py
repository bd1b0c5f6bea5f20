import shutil
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest

import prpd_batch
from prpd_batch import PrpdError
from prpd_batch.alarms.assessment import assess
from prpd_batch.alarms.settings import AlarmSettings
from prpd_batch.simulator.exports import export_path, write_export, write_manifest
from prpd_batch.simulator.instrument import draw_instrument, record
from prpd_batch.simulator.specimens import draw_specimen
from prpd_batch.store.recordings import RECORDINGS
from prpd_batch.store.repository import Store
from tests.alarms.site import TODAY, Site, brief
from tests.exports import pulses


def test_a_source_is_announced_once_then_as_it_grows_then_closed(site):
    site.record("bay", range(-20, -17))
    site.record("bay", range(-17, -12), "void")
    [raised] = site.night(-13).announced
    assert (raised.source, raised.news) == ("void", ("new_source", "persistent"))

    before = site.commit()
    assert not site.update(-12).announced
    assert site.commit() == before

    site.record("bay", [-12, -11], "void", typical=9e-11)
    [grown] = site.night(-11).announced
    assert (grown.id, grown.news[-1]) == (raised.id, "magnitude_doubled")
    assert grown.risk > raised.risk

    site.record("bay", range(-10, 1))
    assert [alarm.id for alarm in site.night().closed] == [raised.id]


def test_a_night_looks_only_at_the_assets_that_changed(site):
    for name in "abc":
        site.record(name, [-2, -1], "void")
    site.night()
    site.record("b", 0, "void")
    site.ingest()
    evidence = assess(Store(site.store).read(), AlarmSettings()).evidence
    assert [evidence.strings.text[number] for number in evidence.changed_assets] == ["b"]


def test_files_that_arrive_late_give_the_alarms_of_files_in_order(site, tmp_path):
    days = np.random.default_rng(0).permutation(np.arange(-23, 1))
    for night in np.split(days, 4):
        for day in night:
            site.record("grows", day, "void", typical=1e-10 if day > -5 else 3e-11)
            site.record("clears", day, "corona_air" if day < -15 else "")
            site.record("starts", day, "particle_sf6" if day > -3 else "")
        site.night()
    fresh = Site(tmp_path / "fresh")
    fresh.archive, fresh.verdicts = site.archive, site.verdicts
    fresh.night()
    late, in_order = (
        [(a.asset, a.rules, a.risk, a.reason) for a in one.status().open_alarms]
        for one in (site, fresh)
    )
    assert late == in_order
    assert [alarm[0] for alarm in late] == ["starts", "grows"]


def test_a_replaced_recording_no_longer_counts(site):
    site.record("bay", 0, "void")
    assert brief(site.night().announced) == [("bay", "void")]
    site.record("bay", 0, count=600)
    assert brief(site.night().closed) == [("bay", "void")]


def test_an_alarm_follows_its_recordings_to_another_asset(site):
    site.record("bay", [-1, 0], "void")
    [alarm] = site.night().announced
    site.manifest("path,asset\nbay,Bay North\n")
    update = site.night()
    assert (update.assets, update.announced, update.closed) == (1, [], [])
    assert [(a.id, a.asset) for a in site.status().open_alarms] == [(alarm.id, "Bay North")]


def test_nothing_looks_healthy_without_a_diagnosis(site):
    site.record("bay", [-2, -1])
    site.ingest()
    update = site.update()
    assert brief(update.announced) == [("bay", "undiagnosed")]
    assert "no model" in update.summary()
    assert brief(site.night().closed) == [("bay", "undiagnosed")]

    site.record("bay", 0)
    site.ingest()
    assert site.open_alarms() == [("bay", "undiagnosed")]


def test_alarms_stand_until_a_promoted_model_has_had_its_say(site):
    site.record("kept", [-1, 0], "void")
    renamed = site.record("renamed", [-1, 0], "corona_air")
    site.night()
    site.promote("joint-2")
    assert not site.update().closed
    site.verdicts |= dict.fromkeys(renamed, ("particle_sf6", "pd"))
    update = site.night()
    assert brief(update.announced) == [("renamed", "particle_sf6")]
    assert site.open_alarms() == [("kept", "void"), ("renamed", "particle_sf6")]
    assert {alarm.model for alarm in site.status().open_alarms} == {"joint-2"}


def test_activity_on_an_unchecked_setup_alarms_and_trends_with_its_type_as_a_suggestion(site):
    unchecked = "unknown:unchecked_setup"
    for day in range(-8, 1):
        labels = "void" if day % 3 else "particle_sf6"
        site.record("bay", day, labels, unchecked, typical=1e-10 if day > -3 else 3e-11)
    [alarm] = site.night().announced
    assert (alarm.source, alarm.rules) == (
        "unknown",
        ("unknown", "unchecked_setup", "magnitude_doubled"),
    )
    assert alarm.reason.startswith(
        "PD activity, type not confirmed; the model suggests void discharge."
    )
    assert alarm.rate_hz == pytest.approx(50, rel=0.05)


def test_more_noise_is_not_growth(site):
    rng = np.random.default_rng(0)
    for day in range(-8, 1):
        size, seconds, phase = pulses(day + 8)
        at = rng.uniform(0, 10, 20_000 if day > -3 else 2000)
        noise = rng.uniform(1e-12, 2e-12, len(at)), at, at * 50 % 1
        content = np.hstack([(size, seconds, phase), noise])
        site.record("bay", day, "void", content=tuple(content[:, content[1].argsort()]))
    [alarm] = site.night().announced
    assert alarm.rules == ("new_source", "persistent")
    assert alarm.rate_hz == pytest.approx(50, rel=0.1)


def test_copying_undated_files_in_another_order_moves_no_alarm(site):
    site.record_undated("bay", range(-20, -14), "void")
    site.record_undated("bay", range(-14, -8), "void", typical=2e-10)
    site.record_undated("bay", range(-8, 1))
    [alarm] = site.night().announced
    assert (alarm.rules, alarm.risk) == (("undated",), 30)
    assert "modification times" in site.status().summary()
    for file in sorted(site.archive.rglob("*.PD"), reverse=True):
        file.touch()
    update = site.night(1)
    assert (update.announced, update.closed, update.open) == ([], [], 1)


def test_a_joining_source_or_a_change_of_sensor_is_not_growth(site):
    site.record("joined", range(-8, -2), "corona_air")
    site.record("joined", range(-2, 1), "corona_air+void", typical=1e-9, count=3000)
    site.record("sensor", range(-8, -2), "void")
    in_volts = site.record("sensor", range(-2, 1), "void", typical=0.1)
    site.record("coupler", range(-8, -2), "void")
    other = site.record("coupler", range(-2, 1), "void", typical=1e-9)
    rows = [*(f"{path},V," for path in in_volts), *(f"{path},,new coupler" for path in other)]
    site.manifest("\n".join(["path,unit,setup", *rows]))
    alarms = site.night().announced
    assert len(alarms) == 4
    assert not any("doubled" in rule for alarm in alarms for rule in alarm.rules)


def test_the_catalogs_settings_apply_to_alarms_already_raised(site):
    site.record("bay", [-1, 0], "corona_air")
    [alarm] = site.night().announced
    catalog = Path("catalog.yaml")
    catalog.write_text("metadata: {prpd_batch: {alarms: {weights: {corona: 1}}}}")
    assert [(a.id, a.level) for a in site.status().open_alarms] == [(alarm.id, "high")]
    catalog.write_text("metadata: {prpd_batch: {alarms: {growth_factor: 0.5}}}")
    with pytest.raises(PrpdError, match="growth_factor"):
        site.update()


@pytest.mark.parametrize(
    ("turn_deg", "same_pulses", "expected"),
    [
        (120, True, [("1.1.1", "1.1.2, 1.1.3", "void")]),
        (40, True, [("1.1.1", "", "void"), ("1.1.2", "", "unknown"), ("1.1.3", "", "void")]),
        (120, False, [("1.1.1", "", "void"), ("1.1.2", "", "unknown"), ("1.1.3", "", "void")]),
    ],
)
def test_the_same_pulses_on_sibling_channels_are_one_finding(site, turn_deg, same_pulses, expected):
    site.record("gis", 0, "void", content=pulses(1, 2000))
    for channel, gain, labels, status in ((2, 0.3, "", "unknown"), (3, 0.11, "void", "pd")):
        size, seconds, phase = pulses(1, 2000) if same_pulses else pulses(2, 2500 * channel)
        heard = abs(size * gain) > 3e-12
        turned = (phase + (channel - 1) * turn_deg / 360) % 1
        content = (size[heard] * gain, seconds[heard], turned[heard])
        site.record("gis", 0, labels, status, channel, content)
    assert [(a.channel, a.also_on, a.source) for a in site.night().announced] == expected


def test_one_source_of_two_grows_by_a_fitted_models_separation(trained, tmp_path):
    rng = np.random.default_rng(3)
    steady, growing = draw_specimen("floating_sf6", rng), draw_specimen("corona_air", rng)
    instrument, archive = draw_instrument(rng), tmp_path / "fleet"
    write_manifest(archive, [{"path": "bay"}])
    for day in range(-7, 1):
        specimens = [steady, replace(growing, gain=growing.gain * (4 if day > -3 else 1))]
        path = archive / export_path("bay", TODAY + timedelta(day))
        write_export(path, record(specimens, instrument, rng, 4))
    prpd_batch.ingest(archive, store=trained)
    shutil.rmtree(archive)
    # So that the outcome rests on the separation alone, not on so brief a model's naming.
    prpd_batch.label("bay", "corona_air+floating_sf6", store=trained)
    alarms = {
        alarm.source: alarm
        for alarm in prpd_batch.update_alarms(store=trained).announced
        if alarm.asset == "bay"
    }
    assert "magnitude_doubled" in alarms["corona_air"].rules
    assert "magnitude_doubled" not in alarms["floating_sf6"].rules
    assert alarms["corona_air"].magnitude < 5e-9 < alarms["floating_sf6"].magnitude


def lose(site, path):
    """As `verify --repair` marks a recording whose images it cannot mend."""

    def mark(snapshot):
        cells = {"state": ["rejected"], "reason": ["lost"], "file_key": [0]}
        RECORDINGS.write(snapshot, RECORDINGS.find(snapshot, "path", [path])[-1:], cells)

    Store(site.store).write("Repair", mark)


def test_a_lost_recording_closes_no_alarm_until_it_is_read_again_or_removed(site):
    [path] = site.record("bay", -1, "void")
    site.record("bay", 0)
    site.ingest(charge_scales=["300pC"])
    assert brief(site.night().announced) == [("bay", "void")]
    lose(site, path)
    assert not site.update().closed

    site.archive = site.archive.rename(site.archive.with_name("moved"))
    site.night()
    assert site.open_alarms() == [("bay", "void")]
    scales = prpd_batch.open_store(site.store)["patterns"]["charge_scale"].values
    assert scales.tolist() == pytest.approx([3e-10] * 2)

    lose(site, path)
    (site.archive / path).write_bytes(b"damaged")
    assert not site.night().closed
    for file in (site.archive / path).parent.glob(f"{(site.archive / path).stem}.*"):
        file.unlink()
    assert site.ingest().missing == 1
    assert not site.update().closed
    prpd_batch.remove(path, store=site.store)
    assert ("bay", "void") in brief(site.update().closed)
