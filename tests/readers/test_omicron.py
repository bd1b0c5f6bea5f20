import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from prpd_batch.errors import RejectedError
from prpd_batch.pd.patterns import bin_recording
from prpd_batch.readers import omicron
from prpd_batch.readers.archive import Archive
from prpd_batch.readers.protocol import Entry
from tests.exports import pulses, write

ENTRY = Entry("asset", "", 0, "mtime", "UTC", "asset", unit="V")


def read(folder):
    archive = Archive(str(folder))
    [files] = omicron.find(archive.list().files)
    return omicron.read(archive.open, files, ENTRY)


def phases(recording):
    return np.concatenate([block.phase.copy() for block in recording.blocks()])


def phase_error_deg(found, expected):
    return abs((found - expected + 0.5) % 1 - 0.5).max() * 360


def ac_block(start_s, frequency_hz, *coefficients):
    pairs = [struct.pack("<dd", c.real, c.imag) for c in coefficients]
    return struct.pack("<dddB", start_s, frequency_hz, np.nan, len(pairs)) + b"".join(pairs)


def ac_file(duration_s, frequency_hz):
    """sin(2 pi f t) with a third harmonic, and one block that has no harmonics."""
    starts = np.arange(round(duration_s / 0.3)) * 0.3
    turns = np.exp(2j * np.pi * frequency_hz * starts)
    blocks = [
        ac_block(t, frequency_hz, -9j * z, 0j, z**3) for t, z in zip(starts, turns, strict=True)
    ]
    blocks[3] = ac_block(starts[3], 0)
    return b"".join(blocks)


def v_file(duration_s, frequency_hz):
    seconds = np.arange(round(duration_s / 48e-6)) * 48e-6
    ripple = np.random.default_rng(0).normal(0, 0.005, len(seconds))
    return (1e4 * (np.sin(2 * np.pi * frequency_hz * seconds) + ripple)).astype("<f4")


@pytest.mark.parametrize("name", ["MPD 800 2.1.1-20210607_16h35m32s592ms.PD", "unit1.1.Q"])
def test_bytes_spelled_out_from_the_layout(tmp_path, name):
    lead = tmp_path / name
    lead.write_bytes(bytes.fromhex("0000c03f 000000000000d03f 000020c1 0000000000000040"))
    lead.with_suffix(".PH").write_bytes(bytes.fromhex("000000000000e83f 000000000000f03f"))
    [(records, phase)] = read(tmp_path).blocks()
    assert records.tolist() == [(1.5, 0.25), (-10.0, 2.0)]
    assert phase.tolist() == [0.75, 1.0]


@pytest.mark.parametrize(
    ("kind", "content"),
    [("TM", np.arange(451) / 50), ("AC", ac_file(9, 50)), ("V", v_file(9, 50))],
    ids=["TM", "AC", "V"],
)
def test_a_clock_gives_phase_duration_and_frequency(tmp_path, kind, content):
    magnitude, seconds = np.ones(40_000), np.linspace(2, 7, 40_000)
    write(tmp_path / "a.PD", magnitude, seconds, **{kind: content})
    found = read(tmp_path)
    assert phase_error_deg(phases(found), seconds * 50) < 1.5
    assert (found.start_s, found.end_s, found.frequency_hz) == pytest.approx((0, 9, 50), abs=0.01)
    assert (found.phase_source, found.duration_source, found.sync_fault) == (kind, kind, "")


def test_the_test_voltage_is_preferred_to_the_line_trigger(tmp_path):
    seconds = np.linspace(0, 3, 99)
    write(tmp_path / "a.PD", seconds, seconds, TM=np.arange(151) / 50, AC=ac_file(3, 130))
    assert phase_error_deg(phases(read(tmp_path)), seconds * 130) < 1e-6


def test_missing_triggers_show_lost_sync(tmp_path):
    write(tmp_path / "a.PD", *pulses(0), TM=np.r_[0:100, 400:500] / 50)
    assert "irregular" in read(tmp_path).sync_fault


@pytest.mark.parametrize(("frequency_hz", "is_lost"), [(50, False), (50.2, True)])
def test_phases_are_checked_against_the_test_voltage(tmp_path, frequency_hz, is_lost):
    write(tmp_path / "a.PD", *pulses(0), AC=ac_file(10, frequency_hz))
    assert bool(read(tmp_path).sync_fault) == is_lost


NOISE = np.random.default_rng(0).normal(size=200_000)


@pytest.mark.parametrize(
    "companion",
    [
        {"V": NOISE.astype("<f4")},
        {"V": np.r_[v_file(10, 50), np.nan].astype("<f4")},
        {
            "AC": b"".join(
                ac_block(n * 0.3, 50, complex(*NOISE[n : n + 99 : 50])) for n in range(33)
            )
        },
        {"AC": ac_file(10, 50)[:-3]},
        {"TM": NOISE[:500]},
    ],
    ids=["noise in V", "NaN in V", "noise in AC", "cut AC", "noise in TM"],
)
def test_a_poor_companion_is_noted_and_set_aside(tmp_path, companion):
    write(tmp_path / "a.PD", *pulses(0), **companion)
    found = read(tmp_path)
    assert (found.sync_fault, found.phase_source, len(found.notes)) == ("", "PH", 1)
    assert found.frequency_hz == pytest.approx(50)


@pytest.mark.parametrize("block", [(9.9, np.nan, 1j), (10.2, 50, complex(1e300, 1e-300))])
def test_one_odd_block_leaves_the_others_of_use(tmp_path, block):
    write(tmp_path / "a.PD", *pulses(0)[:2], AC=ac_file(block[0], 50) + ac_block(*block))
    assert phase_error_deg(phases(read(tmp_path)), pulses(0)[2]) < 1e-6


@pytest.mark.parametrize(
    ("frequency_hz", "kind"),
    [(0.1, "V"), (0.1, "AC"), (0.1, "TM"), (0.1, ""), (20, "V"), (137, "TM"), (300, "V")],
)
def test_very_low_frequency_and_resonant_tests(tmp_path, frequency_hz, kind):
    duration_s = 65 if frequency_hz < 1 else 4
    seconds = np.sort(np.random.default_rng(0).uniform(0, duration_s, 600))
    clocks = {"V": v_file, "AC": ac_file, "TM": lambda span_s, _: np.arange(span_s * 50 + 1) / 50}
    companions = {kind: clocks[kind](duration_s, frequency_hz)} if kind else {}
    write(tmp_path / "a.PD", seconds + 1, seconds, seconds * frequency_hz % 1, **companions)
    found = read(tmp_path)
    assert (found.frequency_hz, found.sync_fault) == (pytest.approx(frequency_hz, 2e-3), "")
    # No window holds a mere part of a cycle.
    assert {pattern.window for pattern in bin_recording(found).patterns} == {0}
    if kind in ("V", "AC"):
        (tmp_path / "a.PH").unlink()
        assert phase_error_deg(phases(read(tmp_path)), seconds * frequency_hz) < 6


@given(st.dictionaries(st.sampled_from(["PH", "TM", "AC", "V"]), st.binary(max_size=64)), st.data())
def test_any_bytes_are_read_whole_or_rejected(tmp_path_factory, companions, data):
    folder, count = tmp_path_factory.mktemp("bytes"), len(companions.get("PH", b"")) // 8
    size = data.draw(st.sampled_from([12 * count, 12 * count + 5, 24]))
    companions["PD"] = data.draw(st.binary(min_size=size, max_size=size))
    for suffix, content in companions.items():
        (folder / f"a.{suffix}").write_bytes(content)
    try:
        found = bin_recording(read(folder), keep=lambda pattern: None).quantities.pulses
    except RejectedError:
        return
    assert found * 12 == size
