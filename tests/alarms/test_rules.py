from datetime import timedelta

import numpy as np
import pytest

from prpd_batch.alarms.findings import find
from prpd_batch.alarms.history import DAY_NS, VERDICTS, History, Memory, follow, moment, remember
from prpd_batch.alarms.ledger import acknowledged, reconcile
from prpd_batch.alarms.records import Asset
from prpd_batch.alarms.settings import AlarmSettings, Quorum
from prpd_batch.alarms.trends import trend
from prpd_batch.alarms.wording import next_step

SETTINGS = AlarmSettings()
# One letter a recording. X is a sighting that the model is certain of.
LETTERS = {".": "no_pd", "x": "pd", "X": "pd", "?": "unknown", "0": "no_signal"}
LETTERS |= {"~": "phase_unreliable", "-": "undiagnosed", "!": "unknown", "_": "too_little"}


def asset(
    story,
    source="void",
    name="bay",
    days=1.0,
    sizes=None,
    rates=None,
    medium="sf6",
    unit="C",
    setup="",
    dated=True,
):
    letters = np.array(list(story))
    history = History(
        channel="1",
        unit=unit,
        setup=setup,
        dated=np.full(len(story), dated),
        recordings=np.arange(len(story)),
        time_ns=(np.arange(len(story)) * days * DAY_NS).astype(np.int64),
        verdict=np.array([VERDICTS.index(LETTERS[letter]) for letter in story], np.uint8),
        named={source: np.isin(letters, list("xX~!"))},
        certain=letters == "X",
        clipped=np.zeros(len(story), bool),
    )
    remember(memory := Memory(history.channel, None), history, SETTINGS)
    channel, sightings = follow(memory, SETTINGS)
    for track in channel.sources:
        at = sightings[track.source].sample
        track.magnitude, track.rate_hz = (
            trend(
                zip(
                    history.time_ns[at],
                    np.broadcast_to(values, len(story))[at],
                    history.dated[at],
                    strict=True,
                ),
                SETTINGS,
            )
            for values in (1e-11 if sizes is None else sizes, 50.0 if rates is None else rates)
        )
    return Asset(name, medium, False, [channel])


def findings(*assets, days_later=0, settings=SETTINGS):
    return find(assets, assets[0].latest.last_time + timedelta(days_later), settings)


def rules(*assets, **options):
    return {rule for finding in findings(*assets, **options) for rule in finding.rules}


@pytest.mark.parametrize(
    ("story", "expected"),
    [
        ("......", ""),
        ("x", "new_source"),
        (".....x", ""),
        (".....X", "new_source"),
        ("....xx", "new_source"),
        ("..x..x", "new_source"),
        (".x...x", ""),
        (".xxx.xx", "new_source persistent"),
        ("." + "x" * 40, "persistent"),
        ("." + "x.." * 14, "intermittent"),
        (".xx......", "new_source"),
        (".xx.......", ""),
        ("..x00000x", "new_source no_signal"),
        (".xx" + "0" * 20, "new_source no_signal"),
        (".xx" + "_" * 20, "new_source too_little"),
        (".xx" + "?" * 20, "new_source unknown"),
        ("..~~~", "phase_unreliable"),
        ("..~~...", ""),
        ("..??", "unknown"),
        ("..!!", "unknown"),
        (".xx.??", "new_source"),
        (".xx.???", "new_source unknown"),
        ("..x!", "new_source"),
        (".-........", "undiagnosed"),
    ],
)
def test_which_rules_a_daily_history_meets(story, expected):
    assert rules(asset(story)) == set(expected.split())


def test_one_sighting_is_enough_where_recordings_are_rare():
    assert rules(asset("...x", days=90)) == {"new_source"}
    assert rules(asset("xx", days=365, sizes=[1e-11, 3e-11])) >= {"magnitude_doubled"}


def test_a_sighting_that_is_not_confirmed_is_still_shown():
    [(_, track)] = asset("...x.").unconfirmed()
    assert track.source == "void"
    assert not asset("...x........").unconfirmed()


def test_a_source_outlasts_a_few_quiet_hours():
    assert rules(asset(".xx" + "." * 30, days=1 / 24)) == {"new_source"}


def test_slow_growth_adds_up_over_years():
    [finding] = findings(asset("x" * 900, sizes=np.geomspace(1e-11, 2.5e-11, 900)))
    assert "magnitude_doubled" in finding.rules
    assert "from 10 pC to 25 pC" in finding.reason


@pytest.mark.parametrize("surveys", range(2, 9))
def test_growth_at_every_survey_is_not_taken_for_scatter(surveys):
    story = asset("x" * surveys, days=365, sizes=2.1 ** np.arange(surveys))
    assert "magnitude_doubled" in rules(story)


def test_growth_counts_from_the_lowest_level_held():
    assert "rate_doubled" in rules(asset("x" * 23, rates=[90] * 10 + [20] * 10 + [60] * 3))


@pytest.mark.parametrize(
    "sizes", [[1] * 11 + [9], [1] * 6 + [1.8] * 6, [1, 3, 1, 0.5, 2, 1, 3, 0.6, 1, 2, 2.5, 3]]
)
def test_a_spike_a_small_rise_and_usual_scatter_are_not_growth(sizes):
    assert not any("doubled" in rule for rule in rules(asset("x" * 12, sizes=sizes)))


def test_a_small_new_particle_outranks_large_growing_corona():
    particle = asset("....xx", "particle_sf6", "a", sizes=3e-12)
    corona = asset("x" * 6, "corona_air", "b", sizes=[1e-9] * 4 + [9e-9] * 2)
    small, large = findings(particle, corona)
    assert "magnitude_doubled" in large.rules
    assert small.risk > 4 * large.risk


def test_a_sites_own_classes_are_weighed_by_the_words_in_them():
    weight = SETTINGS.weight
    assert weight("free particles") > weight("corona in oil") > weight("corona_outdoor")
    assert weight("delamination") == SETTINGS.default_weight
    assert AlarmSettings(weights={"Delamination": 0.95}).weight("slot_delamination") == 0.95
    assert weight("corona_coil") == weight("corona") < weight("electrical treeing")
    [coil] = asset("xx", "corona_coil").latest.sources
    assert "UV camera" in next_step(coil, [])
    with pytest.raises(ValueError, match="more than"):
        Quorum(5, 4)


def test_an_outlier_is_judged_among_enough_like_assets():
    peers = [asset("xx", name=f"p{n}", sizes=(10 + n) * 1e-12) for n in range(8)]
    large = asset("xx", name="large", sizes=1e-10)
    assert [f.asset for f in findings(*peers, large) if "outlier" in f.rules] == ["large"]
    assert "outlier" not in rules(*peers[1:], large)
    assert "outlier" not in rules(*peers, asset("xx", name="large", sizes=1e-10, medium="oil"))


@pytest.mark.parametrize(
    ("story", "days", "later", "overdue"),
    [
        ("....", 1, 2.9, False),
        ("....", 1, 3.1, True),
        ("....", 30, 80, False),
        ("....", 0.01, 300, False),
        ("....", 0.01, 400, True),
        ("....", 1, -30, True),
    ],
)
def test_data_is_overdue_by_the_channels_own_rhythm(story, days, later, overdue):
    assert rules(asset(story, days=days), days_later=later) == ({"overdue"} if overdue else set())


def test_an_acknowledged_alarm_opens_again_at_each_doubling_and_only_then():
    sizes = np.repeat([1, 1.5, 2.1, 1.9, 2.1, 4.5], 6) * 1e-11
    alarms, opened = [], []
    for length in range(1, len(sizes) + 1):
        now, found = moment(length * DAY_NS), findings(asset("x" * length, sizes=sizes[:length]))
        [(_, alarm)] = reconcile(alarms, found, now, SETTINGS, "model", False, ())
        opened += [length] * (alarm.state == "open")
        alarms = [acknowledged(alarm)]
    assert opened == [1, 14, 32]


@pytest.mark.parametrize(
    ("unit", "setup", "own_setup", "compared"),
    [
        ("V", "", "", False),
        ("V", "uhf", "uhf", True),
        ("V", "uhf", "tev", False),
        ("C", "", "hfct", False),
    ],
)
def test_an_outlier_is_judged_among_like_sensors_alone(unit, setup, own_setup, compared):
    peers = [asset("xx", name=f"p{n}", sizes=1.0, unit=unit, setup=setup) for n in range(9)]
    large = asset("xx", name="large", sizes=10.0, unit=unit, setup=own_setup)
    assert ("outlier" in rules(*peers, large)) == compared


def test_mtimes_show_neither_onset_nor_growth_nor_that_a_source_has_gone():
    [found] = findings(asset("....xxxxxxxx" + "." * 30, sizes=np.arange(42) ** 3, dated=False))
    assert (found.rules, found.risk) == (("undated",), 30)
    assert "in 8 of 42 recordings" in found.reason
    assert "`time` in the manifest" in found.reason


def test_a_source_that_had_cleared_is_said_to_have_come_back():
    [found] = findings(asset("xxx" + "." * 9 + "xx"))
    assert found.reason.startswith("Void discharge came back on 1970-01-13")
    assert "in 3 before" in found.reason
