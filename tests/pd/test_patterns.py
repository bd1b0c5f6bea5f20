import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from prpd_batch.errors import RejectedError
from prpd_batch.pd.compiled import compiled
from prpd_batch.pd.patterns import bin_recording
from prpd_batch.pd.pulses import RECORD, Block, Pulses
from tests.exports import histogram, pulses

PC = 1e-12


def stream(magnitude, seconds, phase, duration_s=None, unit="C", block=700):
    records = np.empty(len(seconds), RECORD)
    records["magnitude"], records["seconds"] = magnitude, seconds
    phase = np.array(phase, float)
    blocks = [
        Block(records[i : i + block], phase[i : i + block]) for i in range(0, len(phase), block)
    ]
    return Pulses(blocks.__iter__, unit, 0.0, duration_s or float(max(seconds, default=0)))


def overlay(*sources):
    magnitude, seconds, phase = map(np.concatenate, zip(*sources, strict=True))
    order = seconds.argsort()
    return magnitude[order], seconds[order], phase[order]


def at_all_phases(magnitude, duration_s=60, seed=1):
    seconds = np.sort(np.random.default_rng(seed).uniform(0, duration_s, len(magnitude)))
    return magnitude, seconds, seconds * 50 % 1


def noise(count, sigma=PC):
    return at_all_phases(sigma * (2 + np.random.default_rng(2).exponential(0.4, count)))


def particle(count, top=100 * PC):
    magnitude, seconds, phase = at_all_phases(
        np.random.default_rng(3).uniform(0.03, 1, count), seed=4
    )
    return magnitude * top * (0.4 + 0.6 * abs(np.sin(2 * np.pi * phase))), seconds, phase


@given(
    st.lists(
        st.tuples(st.floats(-4096, 4096, width=32), st.floats(0, 400), st.floats(0, 1)), max_size=60
    ),
    st.sampled_from([(), (1.0,), (0.02, 500.0)]),
    st.floats(-720, 720),
)
def test_every_pulse_is_accounted_for(rows, scales, offset_deg):
    magnitude, seconds, phase = np.array(sorted(rows, key=lambda row: row[1])).reshape(-1, 3).T
    recording = stream(magnitude, seconds, phase, unit="V", block=7)
    binned = bin_recording(recording, scales=scales, phase_offset_deg=offset_deg)
    assert binned.quantities.pulses == len(rows)
    for scale in {pattern.charge_scale for pattern in binned.patterns}:
        shown = [pattern for pattern in binned.patterns if pattern.charge_scale == scale]
        assert sum(p.above_scale for p in shown) == (abs(magnitude) > scale).sum()
        assert sum(p.counts.sum() + p.above_scale for p in shown) == len(rows)
        assert sum(p.log_counts.sum() for p in shown) == len(rows)


def test_each_window_equals_numpy_cell_for_cell():
    magnitude, seconds, phase = pulses(0, 20_000, duration_s=150)
    binned = bin_recording(stream(magnitude, seconds, phase, 150), scales=[50 * PC, 200 * PC])
    assert [(p.start_s, p.duration_s) for p in binned.patterns[::2]] == [
        (0, 60),
        (60, 60),
        (120, 30),
    ]
    for pattern in binned.patterns:
        inside = seconds // 60 == pattern.window
        expected = histogram(magnitude[inside], phase[inside], pattern.charge_scale)
        np.testing.assert_array_equal(pattern.counts, expected)


def test_edges_of_the_axes():
    recording = stream([100, 100.001, -50, 0], [0, 1, 2, 3], [1.0, 0, 0.5, 0.999999], unit="pC")
    [pattern] = bin_recording(recording, scales=[100 * PC]).patterns
    assert np.argwhere(pattern.counts).tolist() == [[0, 499], [200, 250], [399, 0]]
    assert pattern.above_scale == 1


def test_a_sliver_of_a_window_joins_the_one_before():
    [pattern] = bin_recording(stream([PC, PC], [1, 60.02], [0, 0])).patterns
    assert pattern.counts.sum() == 2


def test_the_phase_offset_is_added_round_the_cycle():
    [pattern] = bin_recording(stream([PC], [0.5], [0.9001]), phase_offset_deg=72).patterns
    assert pattern.counts.sum(axis=0).argmax() == 50


def test_the_logarithmic_image_has_true_magnitudes():
    magnitude = np.geomspace(0.37 * PC, 9e4 * PC, 41)
    [pattern] = bin_recording(stream(*at_all_phases(magnitude)), scales=[1e-7]).patterns
    rows = np.repeat(np.arange(160), pattern.log_counts.sum(axis=1, dtype=int)) + pattern.log_base
    assert abs(rows + 0.5 - 8 * np.log2(magnitude)).max() < 0.52


def test_dbm_is_made_linear():
    binned = bin_recording(stream([-30.0], [1], [0], unit="dBm"))
    assert binned.quantities.largest == pytest.approx(0.00707107)


@pytest.mark.parametrize(
    ("sources", "expected"),
    [
        ([pulses(0, 2000, 60)], [200 * PC]),
        ([pulses(0, 2000, 60), noise(50_000, 0.1 * PC)], [200 * PC]),
        ([pulses(0, 200, 60), pulses(1, 9000, 60, typical=2e-8)], [100 * PC, 1e-7]),
        ([pulses(0, 30_000, 60), ([1e-7], np.array([30.0]), [0.1])], [200 * PC]),
    ],
    ids=["one source", "noise needs no scale", "nC with pC", "one stray pulse"],
)
def test_scales_are_chosen_from_the_activity(sources, expected):
    binned = bin_recording(stream(*overlay(*sources)))
    assert [pattern.charge_scale for pattern in binned.patterns] == expected


def test_a_source_that_starts_late_still_sets_the_scale():
    late = pulses(1, 3000, 10, typical=3e-10)
    both = overlay(pulses(0, 20_000, 40), (late[0], late[1] + 45, late[2]))
    pattern = bin_recording(stream(*both)).patterns[-1]
    assert pattern.above_scale <= 2


def test_noise_is_removed_and_a_particle_cloud_is_kept():
    def binary(*sources):
        binned = bin_recording(stream(*overlay(*sources), 60), scales=[100 * PC])
        return binned.patterns[0].binary, binned.quantities.noise_floor

    (clean, no_floor), (noisy, floor) = (
        binary(particle(4000)),
        binary(particle(4000), noise(60_000)),
    )
    assert no_floor == 0
    assert 3 * PC < floor < 8 * PC
    assert noisy[2:4].sum() == 0
    np.testing.assert_array_equal(noisy[8:], clean[8:])
    assert binary(noise(60_000))[0].sum() < 10


def test_a_source_inside_the_noise_band_survives():
    both = overlay(noise(30_000, 5 * PC), pulses(0, 20_000, 60, typical=12 * PC))
    binary = bin_recording(stream(*both, 60), scales=[100 * PC]).patterns[0].binary
    assert binary[10:15, 72:78].all()
    assert not binary[10:15, :50].any()


@pytest.mark.parametrize(
    ("rate_hz", "low", "high"),
    [
        (1, 35, 45),
        (2, 55, 65),
        (5, 76, 86),
        (10, 85, 95),
        (50, 94, 104),
        (100, 95, 105),
        (999, 95, 105),
    ],
)
def test_q_iec_follows_the_pulse_train_table(rate_hz, low, high):
    seconds = np.arange(0, 70, 1 / rate_hz)
    binned = bin_recording(stream(np.full(len(seconds), 100 * PC), seconds, seconds * 0))
    assert low <= binned.quantities.q_iec / PC <= high


def test_quantities_equal_their_definitions():
    magnitude, seconds, phase = pulses(0, 5000, 100)
    size = abs(magnitude.astype(float))
    found = bin_recording(stream(magnitude, seconds, phase, 100)).quantities
    assert found.repetition_rate_hz == 50
    assert found.average_current == pytest.approx(size.sum() / 100, rel=1e-9, abs=0)
    assert found.quadratic_rate == pytest.approx((size**2).sum() / 100, rel=1e-9, abs=0)
    assert found.largest == size.max()
    assert found.qm_negative_half == pytest.approx(np.sort(size)[-1000], rel=0.015, abs=0)
    assert math.isnan(found.qm_positive_half)
    assert found.clipped_share == 0


def test_the_clipped_share_is_the_pile_at_the_top():
    magnitude, seconds, phase = pulses(0, 5000)
    clipped = magnitude.clip(-40 * PC, 40 * PC)
    found = bin_recording(stream(clipped, seconds, phase)).quantities
    assert found.clipped_share == (clipped != magnitude).mean()


def test_what_needs_times_is_missing_without_them():
    magnitude, seconds, phase = pulses(0)
    untimed = Pulses(stream(magnitude, seconds * 0, phase).blocks, "C")
    found = bin_recording(untimed).quantities
    assert np.isnan([found.repetition_rate_hz, found.q_iec, found.qm_negative_half]).all()
    assert bin_recording(untimed, duration_s=5).quantities.repetition_rate_hz == 100


@pytest.mark.parametrize("true_hz", [50.05, 49.5, 60])
def test_pulses_that_keep_step_with_another_frequency_show_lost_sync(true_hz):
    magnitude, seconds, _ = pulses(0, 3000, 60)
    seconds = seconds * 50 / true_hz
    assert "keep step" in bin_recording(stream(magnitude, seconds, seconds * 50 % 1)).sync_fault


def test_a_particle_and_a_synchronised_source_show_no_lost_sync():
    for source in (particle(3000), pulses(0, 3000, 60), noise(9000)):
        assert bin_recording(stream(*source)).sync_fault == ""


@pytest.mark.parametrize("typical", [0.02, 30, 1e-19])
def test_magnitudes_that_cannot_be_coulombs_are_rejected(typical):
    with pytest.raises(RejectedError, match="`unit`"):
        bin_recording(stream(*pulses(0, typical=typical)))


def test_a_kernel_that_has_nowhere_to_be_cached_still_runs():
    names = {}
    exec(compile("def double(x): return 2 * x", "/nowhere/kernel.py", "exec"), names)
    assert compiled(names["double"])(2) == 4
