"""From pulses to a reason, with a model that names nothing, or one that always names a source."""

import math
from dataclasses import replace

import numpy as np
import pytest

from prpd_batch.pd.activity import unexplained_pulses
from prpd_batch.pd.inputs import Inputs, Prediction
from prpd_batch.pd.patterns import bin_recording
from prpd_batch.pd.verdict import RECORDING_COLUMNS, combine
from tests.pd.test_patterns import PC, stream


@pytest.fixture
def make():
    return Populations(np.random.default_rng(0))


class Populations:
    """Each gives times in seconds and magnitudes in pC, on a 50 Hz supply."""

    def __init__(self, rng):
        self.rng = rng

    def floor(self, duration_s=10, rate_hz=500):
        count = int(rate_hz * duration_s)
        return self.rng.uniform(0, duration_s, count), self.rng.uniform(1, 2, count)

    def anywhere(self, count, pc, spread=0.25, start_s=0, duration_s=10):
        seconds = start_s + self.rng.uniform(0, duration_s, count)
        return seconds, pc * self.rng.lognormal(0, spread, count)

    def clusters(self, count, pc, centres_deg, width_deg=12, spread=0.3, **span):
        seconds, size = self.anywhere(count, pc, spread, **span)
        phase = self.rng.normal(np.resize(centres_deg, count), width_deg) / 360 % 1
        return (np.floor(seconds * 50) + phase) / 50, size

    def converter(self, stripes=6):
        return self.clusters(500 * stripes, 200, 17 + np.arange(stripes) * 360 / stripes, 1, 0.1)

    def burst(self, count=100, pc=50):
        return self.anywhere(count, pc, 0.5, self.rng.uniform(0, 9), 0.003)


def binned(*populations, phase_hz=50, timed=True):
    seconds, pc = map(np.concatenate, zip(*populations, strict=True))
    order = seconds.argsort()
    seconds, magnitude = seconds[order], pc[order] * PC
    phase = seconds * phase_hz % 1
    pulses = stream(magnitude, seconds * timed, phase, math.ceil(seconds[-1]), block=30_000)
    if not timed:
        pulses = replace(pulses, start_s=math.nan, end_s=math.nan)
    return bin_recording(pulses, scales=[100 * PC])


def reason(*populations, names=False, checked=True, first_release=False, **options):
    found = binned(*populations, **options)
    fields = {
        name: np.array([getattr(pattern, name) for pattern in found.patterns])
        for name in ("binary", "log_counts", "log_base", "window", "duration_s")
    }
    inputs = Inputs(recording=np.zeros(len(found.patterns), int), **fields)
    timing = dict.fromkeys(found.timing, math.nan) if first_release else found.timing
    about = vars(found) | vars(found.quantities) | timing | {"unit": "C", "checked": checked}
    columns = {name: np.array([about[name]]) for name in (*RECORDING_COLUMNS, "checked")}
    probability = np.tile(np.float32([names, not names]), (len(inputs), 1))
    prediction = Prediction(probability, probability > 0, np.zeros(len(inputs), bool))
    return combine(prediction, inputs, ("void", "none"), columns, np.array([[False]])).reason[0]


@pytest.mark.parametrize("width_deg", [5, 12, 18])
def test_a_void_on_three_phases_is_no_converter(make, width_deg):
    voids = make.clusters(6000, 100, range(45, 405, 60), width_deg)
    assert reason(make.floor(), voids) == "phase_locked"
    assert reason(make.floor(), voids, names=True) == "source_named"


@pytest.mark.parametrize("stripes", [6, 12])
def test_a_converter_hides_nothing_between_or_beneath_its_stripes(make, stripes):
    site = make.floor(), make.converter(stripes)
    assert reason(*site) == reason(*site, names=True) == "converter"
    assert reason(*site, make.anywhere(40, 200)) == "above_floor"
    for count in (30, 190):
        assert reason(*site, make.clusters(count, 20, [257], 1)) == "phase_locked"
    assert reason(*site, make.clusters(400, 200, [257], 1, 0.1)) == "phase_locked"


@pytest.mark.parametrize("timed", [True, False])
def test_sparse_pulses_clear_of_the_floor_are_activity_and_a_few_are_strays(make, timed):
    assert reason(make.floor(), make.anywhere(30, 100), timed=timed) == "above_floor"
    assert reason(make.floor(), make.anywhere(6, 100), timed=timed) == "only_noise"
    assert reason(make.floor(), make.clusters(8, 5000, [270]), timed=timed) == "phase_locked"


def test_clipped_pulses_are_no_carrier(make):
    seconds, pc = make.anywhere(300, 100)
    assert reason(make.floor(rate_hz=50), (seconds, np.minimum(pc, 6))) == "no_floor"


def test_a_sparse_cloud_with_nothing_under_it_is_no_floor(make):
    for spread in (0.1, 0.6):
        assert reason(make.anywhere(600, 100, spread)) == "no_floor"


def test_a_dense_band_of_many_picocoulombs_is_a_floor_only_if_its_times_say_so(make):
    band = make.anywhere(20_000, 50)
    assert reason(band) == "only_noise"
    assert reason(band, timed=False) == "no_floor"


def test_a_cloud_that_rises_out_of_the_floor_is_no_tail_of_it(make):
    seconds, _ = make.anywhere(400, 1)
    assert reason(make.floor(), (seconds, make.rng.uniform(1, 8, 400))) == "above_floor"


def test_evidence_is_summed_over_windows_whose_axes_differ(make):
    rare = make.clusters(24, 1000, [45, 225], spread=1, duration_s=720)
    assert len({p.log_base for p in binned(make.floor(720, 20), rare).patterns}) > 3
    assert reason(make.floor(720, 20), rare) == "phase_locked"


def test_a_source_within_the_floor_shows_in_its_own_window(make):
    brief = make.clusters(800, 1.5, [270], spread=0.1, start_s=200, duration_s=20)
    assert reason(make.floor(600, 50), brief) == "phase_locked"


@pytest.mark.parametrize("count", [3, 15])
def test_a_handful_of_pulses_is_too_little_to_judge(make, count):
    assert reason(make.anywhere(count, 5000)) == "too_few_pulses"
    assert reason(make.anywhere(count, 5000), names=True) == "too_few_pulses"


def test_corona_that_lost_sync_is_not_the_floor(make):
    site = make.floor(), make.clusters(5000, 50, [270], spread=0.07)
    assert reason(*site, phase_hz=50.7) == "sync_lost"
    assert reason(*site, phase_hz=50.7, timed=False) == "above_floor"
    assert 2 * PC < binned(*site, phase_hz=50.7, timed=False).quantities.noise_floor < 3 * PC


def test_times_tell_a_carrier_from_corona_of_the_same_size(make):
    carrier, corona = make.anywhere(3000, 5, 0.05), make.clusters(3000, 5, [270], spread=0.05)
    assert reason(make.floor(), carrier, phase_hz=50.7) == "only_noise"
    assert reason(make.floor(), corona, phase_hz=50.7) == "sync_lost"


@pytest.mark.parametrize(("count", "pc"), [(1500, 6), (150, 4.2)])
def test_corona_shows_within_a_dense_carrier_and_just_under_it(make, count, pc):
    site = make.floor(), make.anywhere(30_000, 6, 0.03)
    assert reason(*site, make.clusters(count, pc, [270], spread=0.05)) == "phase_locked"


def test_bursts_are_noise_only_where_times_show_them(make):
    site = make.floor(), make.burst(), make.burst(), make.burst(400, 1.5)
    assert reason(*site) == reason(*site, names=True) == "bursts"
    assert reason(*site, timed=False) == reason(*site, first_release=True) == "phase_locked"


def test_a_fifth_of_a_second_of_corona_is_no_burst(make):
    corona = make.clusters(300, 50, [270], start_s=4, duration_s=0.2)
    assert reason(make.floor(), corona) == "phase_locked"


def test_a_name_needs_evidence_and_a_checked_model_needs_less(make):
    assert reason(make.floor(), names=True) == "named_in_noise"
    assert reason(make.floor(), make.anywhere(16, 100), names=True) == "source_named"
    seconds, pc = make.floor(rate_hz=60)
    assert reason((seconds, 30 * pc), names=True) == "source_named"
    assert reason((seconds, 30 * pc), names=True, checked=False) == "named_in_noise"


def test_coarse_steps_of_magnitude_are_still_one_floor(make):
    seconds, _ = make.floor()
    assert reason((seconds, make.rng.geometric(0.6, len(seconds)))) == "only_noise"


def test_what_is_left_over_is_the_source(make):
    site = make.floor(), make.converter(), make.clusters(500, 20, [270])
    left = unexplained_pulses(binned(*site).patterns[0].log_counts, 10.0)
    assert left.sum() == pytest.approx(500, rel=0.05)
    assert left[:, 40:56].sum() == pytest.approx(left.sum(), rel=0.02)


def test_a_wide_source_with_no_noise_under_it_is_left_whole(make):
    source = make.clusters(5000, 100, [45, 225], 25, spread=0.8)
    left = unexplained_pulses(binned(source).patterns[0].log_counts, 10.0)
    assert left.sum() == pytest.approx(5000, rel=0.05)
