import csv
from collections import defaultdict
from dataclasses import replace

import numpy as np
import pytest

from prpd_batch.errors import UsageError
from prpd_batch.jobs.simulate import simulate
from prpd_batch.simulator.campaign import PAPER_MIXTURES, WIDE_MIXTURES, plan_campaign
from prpd_batch.simulator.exports import write_export
from prpd_batch.simulator.instrument import draw_instrument, record
from prpd_batch.simulator.specimens import SOURCES, draw_specimen


def contents(root):
    return {p.relative_to(root): p.read_bytes() for p in root.rglob("*") if p.is_file()}


def discharges(source, seed, cycles=500, voltage=1.0):
    rng = np.random.default_rng(seed)
    when, coulombs = draw_specimen(source, rng).fire(rng, cycles, voltage)
    return when % 1 * 360, np.abs(coulombs)


@pytest.fixture(scope="module")
def simulated(tmp_path_factory):
    root = tmp_path_factory.mktemp("simulated")
    simulate(root, seed=1, size=0.1)
    return root


def test_a_seed_repeats_byte_for_byte(simulated, tmp_path):
    simulate(tmp_path, seed=1, size=0.1)
    assert contents(tmp_path) == contents(simulated)
    assert plan_campaign(1, 0.1) != plan_campaign(2, 0.1)


def test_the_manifest_lists_exports_of_both_generations_as_simulated(simulated):
    rows = list(csv.DictReader((simulated / "manifest.csv").read_text().splitlines()))
    paths = {simulated / row["path"] for row in rows}
    assert paths == {*simulated.rglob("*.PD"), *simulated.rglob("*.Q")}
    assert {path.suffix for path in paths} == {".PD", ".Q"}
    assert {row["origin"] for row in rows} == {"simulated"}
    for path in paths:
        assert path.stat().st_size / 12 == path.with_suffix(".PH").stat().st_size / 8 > 0


def test_mixtures_and_test_specimens_never_reach_training():
    labels, specimens = defaultdict(set), defaultdict(set)
    for entry in plan_campaign(0, 1):
        labels[entry.split].add(entry.labels)
        specimens[entry.split].update(entry.specimens)
    assert labels["train"] == {*SOURCES, "none"}
    assert labels["test"] == {*SOURCES, "none", *PAPER_MIXTURES, *WIDE_MIXTURES}
    assert not specimens["train"] & specimens["test"]


def test_a_folder_that_holds_anything_is_left_alone(tmp_path):
    (tmp_path / "manifest.csv").write_text("mine")
    with pytest.raises(UsageError, match="not an empty folder"):
        simulate(tmp_path)
    with pytest.raises(UsageError, match="not an empty folder"):
        simulate(tmp_path / "manifest.csv")
    assert list(contents(tmp_path).values()) == [b"mine"]


def test_an_export_is_never_replaced(tmp_path):
    (tmp_path / "a.PD").write_text("mine")
    with pytest.raises(FileExistsError):
        write_export(tmp_path / "a.PD", plan_campaign(0, 0.1)[0].record())


@pytest.mark.parametrize("arguments", [{"size": 0}, {"size": 1e9}, {"size": np.nan}, {"seed": -1}])
def test_arguments_out_of_range_are_refused(tmp_path, arguments):
    with pytest.raises(UsageError):
        simulate(tmp_path, **arguments)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("source", ["corona_air", "point_sf6", "point_oil"])
def test_points_fire_mostly_around_the_negative_peak(source, seed):
    phase_deg, _ = discharges(source, seed)
    assert np.mean(abs(phase_deg - 270) < 65) > 0.6


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("source", ["floating_sf6", "void", "surface"])
def test_gaps_fire_on_the_rising_slopes(source, seed):
    phase_deg, _ = discharges(source, seed)
    assert np.mean(phase_deg % 180 < 90) > 0.55


@pytest.mark.parametrize("source", ["particle_oil", "particle_sf6"])
def test_particles_fire_all_round_the_cycle(source):
    phase_deg, coulombs = discharges(source, 0, cycles=20_000)
    assert np.histogram(phase_deg, 12, (0, 360))[0].min() > len(phase_deg) / 30
    assert 3e-12 < np.median(coulombs) < 3e-10


@pytest.mark.parametrize("source", SOURCES)
def test_a_higher_voltage_gives_more_discharge(source):
    low, high = (discharges(source, 0, 2000, voltage)[1].sum() for voltage in (1.0, 1.3))
    assert high > low


def test_the_instrument_applies_its_threshold_clipping_and_dead_time():
    rng = np.random.default_rng(0)
    instrument = replace(draw_instrument(rng), clipping_c=5e-9, dead_time_s=1e-4)
    recording = record([draw_specimen("floating_sf6", rng)], instrument, rng, 2.0)
    assert abs(recording.coulombs).min() >= instrument.threshold_c
    assert abs(recording.coulombs).max() == 5e-9
    assert np.diff(recording.seconds).min() > 1e-4
    assert set(recording.origin) == {-1, 0}
