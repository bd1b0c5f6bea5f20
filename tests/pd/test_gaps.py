from dataclasses import replace

import numpy as np
import pytest

from prpd_batch import ingest, open_store, verify
from prpd_batch.pd.inputs import TRAIN_PULSES
from prpd_batch.pd.patterns import bin_recording
from tests.exports import pulses, write, write_list
from tests.pd.test_patterns import PC, overlay, stream


def regular(every_cycles, size, frequency_hz=50, count=200, start=0.1):
    cycles = start + every_cycles * np.arange(count)
    return np.full(count, size * PC), cycles / frequency_hz, cycles % 1


def gaps_of(source, **changes):
    patterns = bin_recording(replace(stream(*source), **changes)).patterns
    return np.array([pattern.gaps.reshape(40, 32, 7) for pattern in patterns])


@pytest.mark.parametrize("frequency_hz", [50, 60, 400])
def test_gaps_are_in_cycles_and_to_the_last_pulse_of_like_size(frequency_hz):
    small, large = regular(0.5, 10, frequency_hz), regular(3, 45, frequency_hz, start=0.11)
    gaps = gaps_of(overlay(small, large), frequency_hz=frequency_hz)[0]
    assert gaps[0].sum(axis=0).tolist() == [0, 0, 0, 199, 0, 0, 1]
    assert gaps[4].sum(axis=0).tolist() == [0, 0, 0, 0, 0, 199, 1]
    assert np.flatnonzero(gaps[0].sum(axis=1)).tolist() == [3, 19]


def test_gaps_need_neither_order_nor_a_fine_clock_nor_the_frequency():
    magnitude, seconds, phase = source = regular(1, 10, frequency_hz=60)
    expected = gaps_of(source, frequency_hz=60)
    order = np.random.default_rng(0).permutation(200)
    assert np.array_equal(gaps_of([part[order] for part in source], frequency_hz=60), expected)
    assert np.array_equal(gaps_of((magnitude, seconds.round(3), phase)), expected)


def test_only_the_first_pulses_of_each_window_are_timed():
    gaps = gaps_of(pulses(0, count=4 * TRAIN_PULSES, duration_s=130), end_s=130.0)
    first, second, last = gaps.sum(axis=(1, 2, 3))
    assert first == second == TRAIN_PULSES > last > 0


def test_the_store_keeps_gaps_of_what_has_times_and_pulses_of_what_has_labels(archive, store):
    write(archive / "a.PD", *pulses(0))
    write(archive / "b.PD", *pulses(1))
    magnitude, _, phase = pulses(2)
    write_list(archive / "c.csv", magnitude, None, phase)
    (archive / "manifest.csv").write_text("path,labels\na.PD,void\nc.csv,void\n")
    ingest(archive, store=store, charge_scales=["1nC", "5nC"])
    patterns = open_store(store)["patterns"]
    assert patterns["gaps"].values.sum(axis=(1, 2)).tolist() == [500] * 4 + [0] * 2
    assert (patterns["pulse_train"].values[:, 1] > 0).sum(axis=1).tolist() == [500] + [0] * 5
    assert verify(store=store).problems == []
