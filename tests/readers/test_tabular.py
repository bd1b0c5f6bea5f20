"""Pulse lists and matrices as instruments, researchers and spreadsheets write them."""

import io
from dataclasses import replace
from itertools import count
from pathlib import Path

import numpy as np
import pandas
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.io import savemat
from scipy.sparse import csc_array

from prpd_batch.errors import RejectedError
from prpd_batch.pd.patterns import bin_recording
from prpd_batch.pd.units import UNITS, Scale
from prpd_batch.readers import decoding
from prpd_batch.readers.archive import Archive
from prpd_batch.readers.formats import find_file_sets, read_pulses
from prpd_batch.readers.protocol import Entry, File
from prpd_batch.readers.tabular.resemblance import other_orientation
from prpd_batch.simulator.instrument import draw_instrument, record
from prpd_batch.simulator.specimens import SOURCES, draw_specimen
from tests.exports import detector_xml

MEASURED = Path(__file__).parents[3] / "shared/real-data/text"
ENTRY = Entry("bay", "", 0, "mtime", "UTC", "bay")
MAGNITUDES, DEGREES = [-0.5, 1250.25, 3.0, 7.5], [270.5, 10.0, 360.0, 0.0]
COUNTS = np.random.default_rng(0).poisson(1.5, (10, 12))

RNG = np.random.default_rng(1)
LEVELS = RNG.integers(20, 200, (60, 64)) * (RNG.random((60, 64)) < 0.2)
SLOTS = pandas.DataFrame(LEVELS).add_prefix("slot").assign(cycle=range(60))
SHUFFLED_SLOTS = SLOTS.sample(frac=1, axis=1, random_state=0)
RAW = "prps header=167 shape=60x64 dtype=uint8 range=-55:0"
# A floor of noise, and a cluster above it.
PATTERN = np.histogram2d(
    np.r_[RNG.uniform(0, 4, 3000), RNG.normal(30, 5, 2000)],
    np.r_[RNG.uniform(0, 64, 3000), RNG.normal(48, 3, 2000)],
    64,
    [(0, 64), (0, 64)],
)[0].astype(int)
ENTITIES = (
    '<!DOCTYPE time [<!ENTITY e0 "0 ">'
    + "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(12))
    + "]><time><times>&e12;</times></time>"
)


def read(content, name="a.csv", **said):
    data = content.encode() if isinstance(content, str) else content
    files = {name: File(name, len(data), 0, "")}
    [file_set] = find_file_sets(files, binary_too=True)
    entry = replace(ENTRY, stated=frozenset(said), **said)
    return read_pulses(lambda _: io.BytesIO(data), file_set, entry)


def listed(pulses):
    blocks = list(pulses.blocks())
    records = np.concatenate([block.records for block in blocks])
    return records["magnitude"], np.concatenate([b.phase for b in blocks]) * 360, records["seconds"]


def rebinned(pulses, shape=COUNTS.shape):
    magnitude, degrees, _ = listed(pulses)
    return np.histogram2d(magnitude, degrees, shape, [(0, pulses.full_scale), (0, 360)])[0]


def lines(template, above="", below="", end="\n"):
    rows = [
        template.format(n=n, q=q, p=p)
        for n, (q, p) in enumerate(zip(MAGNITUDES, DEGREES, strict=True))
    ]
    return above + end.join(rows) + end + below


def csv(counts, **options):
    return pandas.DataFrame(counts).to_csv(**({"header": False, "index": False} | options))


def saved(save, *arguments, **options):
    save(buffer := io.BytesIO(), *arguments, **options)
    return buffer.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        lines("{q}\t{p}", end="\r\n"),
        lines("{p},{q},", end="\r"),
        lines("  {q:.6e}   {p}", "# charge phase\n"),
        lines("{q};{p}", "Messung 7\n\nLadung;Phase [°]\n").replace(".", ",").encode("cp1252"),
        lines('"{q:,}","{p}"', '"Amplitude","Phase"\n').encode("utf-8-sig"),
        lines("{q}\t{p}", "Gain\t20\nq\tphi\npC\tdeg\n", "\nTotal\t4\n").encode("utf-16"),
        lines("{n},{p},1.1,{q},ok", ",PhaseAngle,channel,q,note\n").replace("-", "\N{MINUS SIGN}"),
        lines("{n},{q},{p}"),
        lines("{q},{p}", "50,20\nq,phase\n"),
        lines(",{q},{p}\n,,", ",,\n"),
    ],
)
def test_a_pulse_list_reads_the_same_however_it_was_saved(content):
    magnitude, degrees, _ = listed(read(content))
    assert magnitude.tolist() == MAGNITUDES
    assert degrees == pytest.approx(DEGREES)


def test_headings_give_units_and_rows_are_put_in_order_of_time():
    pulses = read("Time (ms),Phase (rad),Charge [nC]\n30,-1.5707963,2\n10,1.5707963,1\n")
    magnitude, degrees, seconds = listed(pulses)
    assert (pulses.unit, pulses.start_s, pulses.end_s) == ("nC", 0.01, 0.03)
    assert (magnitude.tolist(), seconds.tolist()) == ([1, 2], [0.01, 0.03])
    assert degrees == pytest.approx([90, 270])


@pytest.mark.parametrize("day", ["", "2026-04-03T", "03.04.2026 ", "4/3/26 "])
def test_times_of_day_become_seconds(day):
    pulses = read(f"time,phase,q\n{day}10:00:00.25,20,1\n{day}10:00:02.75,30,2\n")
    assert pulses.end_s - pulses.start_s == 2.5


@pytest.mark.parametrize(("heading", "end_s"), [("t [µs]", 2.0), ("time (cycles)", np.nan)])
def test_a_time_in_another_unit_is_not_taken_for_seconds(heading, end_s):
    pulses = read(f"{heading},phase,q\n1,20,5\n2000000,30,6\n".encode("cp1252"))
    assert pulses.end_s == pytest.approx(end_s, nan_ok=True)


def test_layout_names_the_columns():
    pulses = read("7,0.25,0.1,20\n7,0.75,0.2,30\n", layout="skip, phase_cycles, time, magnitude")
    assert [part.tolist() for part in listed(pulses)] == [[20, 30], [90, 270], [0.1, 0.2]]


def test_a_column_of_counts_repeats_its_rows():
    assert listed(read("phase,amplitude,count\n10,1,2\n20,2,0\n30,3,1\n"))[0].tolist() == [1, 1, 3]


@pytest.mark.parametrize(
    ("heading", "said", "stored"),
    [
        ("Amplitude [dBuV]", {}, (1e-4, "V")),
        ("Amplitude dB(µV)", {}, (1e-4, "V")),
        ("Peak_dBmV", {"unit": "V"}, (0.1, "V")),
        ("Amplitude (dB)", {}, (100, "a.u.")),
        ("Amplitude (dB)", {"unit": "dBmV"}, (0.1, "V")),
        ("Amplitude [mA]", {}, (0.04, "a.u.")),
        ("Carga (pC)", {}, (4e-11, "C")),
        ("Заряд, пКл", {}, (4e-11, "C")),
    ],
)
def test_a_unit_in_a_heading_is_converted(heading, said, stored):
    pulses = read(f"Fase (grados);{heading}\n20;40\n", **said)
    largest = bin_recording(pulses).quantities.largest
    assert (largest, UNITS[pulses.unit][0]) == (pytest.approx(stored[0]), stored[1])


@pytest.mark.parametrize(
    ("content", "duration_s"),
    [
        ("time_ms,q\n15,1\n5,2\n", np.nan),
        ("time,q\n1.015,1\n3.005,2\n", 1.99),
        ("time,q\n10:00:01.015,1\n10:00:03.005,2\n", 1.99),
    ],
)
def test_time_and_frequency_stand_in_for_phase(content, duration_s):
    pulses = read(content, frequency_hz=50)
    assert listed(pulses)[1] == pytest.approx([270, 90])
    assert pulses.end_s - pulses.start_s == pytest.approx(duration_s, nan_ok=True)


@pytest.mark.parametrize(
    "times",
    [(46135.5, 46135.5 + 2 / 86_400), (1776945600, 1776945602), (1776945600000, 1776945602000)],
)
def test_times_that_count_from_an_epoch(times):
    pulses = read("timestamp,phase,q\n{},20,1\n{},30,2\nTotal,50,3\n".format(*times))
    assert pulses.end_s - pulses.start_s == pytest.approx(2, abs=1e-4)
    assert pulses.started.isoformat().startswith("2026-04-23T12:00:00")


def test_times_within_the_cycle_give_no_duration():
    assert np.isnan(read("t_ms,phase,q\n5,90,1\n15,270,1\n1,18,1\n").end_s)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_text_in_pieces_equals_text_read_whole(monkeypatch, encoding):
    rows = [f"23:59:{n / 20:06.3f};{n % 360};{n}" for n in range(1200)] + ["00:00:01;7;7"]
    content = "\r\n".join(["Süd", "time;phase [°];q", *rows, "Ende"]).encode(encoding)
    whole = listed(read(content))
    monkeypatch.setattr(decoding, "PIECE_BYTES", 2048)
    np.testing.assert_array_equal(listed(read(content)), whole)
    assert np.ptp(whole[2]) == 61
    with pytest.raises(RejectedError, match="row 1003"):
        read(content.decode(encoding).replace(";1000", ";x"))


@pytest.mark.parametrize(
    "files",
    [
        {"x_amplitude.csv": "1,5\n2\n", "x_phase.csv": "270\n90\n", "x_time_ms.csv": "0\n500\n"},
        {"Q.txt": "Bay 3\r\nq\r\npC\r\n1.5\r\n2", "PHI.txt": "270 90", "T.txt": "0;0.5;"},
        {"x.amp.npy": saved(np.save, [1.5, 2]), "x.phase.npy": saved(np.save, [[270, 90]])},
    ],
)
def test_one_vector_a_file(tmp_path, files):
    for name, content in files.items():
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    archive = Archive(str(tmp_path))
    [file_set] = find_file_sets(archive.list().files)
    magnitude, degrees, seconds = listed(read_pulses(archive.open, file_set, ENTRY))
    assert (magnitude.tolist(), degrees.tolist()) == ([1.5, 2], [270, 90])
    assert seconds[-1] == (0.5 if len(files) == 3 else 0)


@pytest.mark.parametrize(
    ("content", "name", "layout"),
    [
        (csv(LEVELS), "a.csv", "prps"),
        (pandas.DataFrame(LEVELS).rename_axis("Cycle").to_csv(), "a.csv", ""),
        (SHUFFLED_SLOTS.to_csv(index=False), "a.csv", "prps"),
        (saved(np.save, LEVELS.T), "a.npy", "prps transposed"),
        (saved(savemat, {"prps": LEVELS}), "a.mat", "prps"),
        (LEVELS.astype(">u2").tobytes(), "a", "prps shape=60x64 dtype=>u2"),
    ],
    ids=count(),
)
def test_prps_gives_a_pulse_for_each_lit_slot(content, name, layout):
    pulses = read(content, name, layout=layout, frequency_hz=60)
    magnitude, degrees, seconds = listed(pulses)
    cycle, slot = np.nonzero(LEVELS)
    assert (magnitude == LEVELS[cycle, slot]).all()
    assert (degrees // 5.625 == slot).all()
    assert seconds * 60 == pytest.approx(cycle + degrees / 360)
    assert (pulses.end_s, pulses.unit) == (1, "a.u.")


def test_raw_levels_map_onto_their_range():
    content = b"h" * 167 + LEVELS.astype("u1").tobytes() + b"tail"
    largest = bin_recording(read(content, "a.dat", layout=RAW, unit="dBm")).quantities.largest
    assert largest == pytest.approx((0.05 * 10 ** ((LEVELS.max() / 255 - 1) * 5.5)) ** 0.5, 1e-5)


@pytest.mark.parametrize(
    ("corner", "labels", "edges"),
    [("Q (pC)", np.arange(64) * 2, (0, 128)), ("dBm", np.arange(64) - 79.5, (-80, -16))],
)
def test_labels_with_a_unit_give_a_matrix_its_scale(corner, labels, edges):
    pulses = read(pandas.DataFrame(PATTERN, labels).rename_axis(corner).to_csv())
    magnitude, degrees, _ = listed(pulses)
    assert pulses.unit in corner
    assert (np.histogram2d(magnitude, degrees, 64, [edges, (0, 360)])[0] == PATTERN).all()


def test_a_header_alone_is_a_recording_with_no_pulses():
    assert list(read("time,phase,charge\n").blocks()) == []


@pytest.mark.parametrize(
    ("content", "name", "layout"),
    [
        (csv(COUNTS).replace("\n", ",\r\n") + "\r\n", "a.csv", ""),
        (csv(COUNTS, header=True), "a.csv", ""),
        (csv(COUNTS, header=True, index=True, sep=";"), "a.csv", ""),
        (csv(COUNTS, header=[f"V{n}" for n in range(12)], sep=" "), "a.csv", ""),
        (
            pandas.DataFrame(np.roll(COUNTS, 6, 1), np.arange(10) * 5, range(-180, 180, 30))[::-1]
            .rename_axis("bin")
            .to_csv(),
            "a.csv",
            "",
        ),
        (csv(COUNTS.T), "a.csv", "phase,magnitude"),
        (csv(COUNTS[::-1]), "a.csv", "descending"),
        (saved(np.save, COUNTS[None].astype(">u2")), "a.npy", ""),
        (saved(np.save, COUNTS[::-1].T), "a.npy", "transposed descending"),
        (saved(savemat, {"H": csc_array(COUNTS * 1.0), "phi": np.arange(12)}), "a.mat", ""),
        (saved(savemat, {"Raw": COUNTS, "other": COUNTS + 1}), "a.mat", "variable=raw"),
    ],
    ids=range(11),
)
def test_a_matrix_reads_the_same_however_it_was_saved(content, name, layout):
    pulses = read(content, name, layout=layout)
    assert (pulses.unit, pulses.full_scale) == ("a.u.", 1)
    assert (rebinned(pulses) == COUNTS).all()


@pytest.mark.parametrize(("headroom", "caught"), [(1, 0.4), (1.5, 0.5)])
def test_with_no_floor_of_noise_its_lobes_can_show_a_matrix_to_be_transposed(headroom, caught):
    rng, refused = np.random.default_rng(5), []
    for source in 5 * SOURCES:
        recording = record([draw_specimen(source, rng)], draw_instrument(rng), rng, 2)
        own = recording.origin == 0
        size, phase = abs(recording.coulombs[own]), recording.phase[own]
        if len(size) > 100:
            counts = np.histogram2d(size, phase, 64, [(0, headroom * size.max()), (0, 1)])[0]
            refused.append([bool(other_orientation(cells)) for cells in (counts, counts.T)])
    upright, transposed = np.mean(refused, axis=0)
    assert upright == 0
    assert transposed > caught


def test_a_matrix_of_the_stores_size_comes_out_cell_for_cell():
    counts = np.random.default_rng(1).poisson(2, (400, 500))
    pulses = read(saved(np.save, counts), "a.npy", charge_scales=(Scale(3e-10, "C"),))
    (pattern,) = bin_recording(pulses).patterns
    assert pattern.charge_scale == 3e-10
    assert (pattern.counts == counts).all()


@settings(max_examples=20)
@given(st.integers(8, 600), st.integers(8, 600), st.booleans())
def test_resampling_keeps_the_total(rows, columns, bipolar):
    counts = np.random.default_rng(rows).poisson(0.3, (rows, columns))
    counts[-1, -1] = 40_000
    pulses = read(saved(np.save, counts), "a.npy", layout="bipolar" if bipolar else "matrix")
    assert bin_recording(pulses).patterns[0].counts.sum() == counts.sum()


def test_counts_are_spread_evenly_inside_their_cells():
    fine = rebinned(read(csv(np.full((8, 8), 10_000))), (40, 40))
    assert np.abs(fine / 400 - 1).max() < 0.06


@pytest.mark.parametrize(
    "content",
    [
        "Measured on 3 May.\nPhase, magnitude and time are in the other files.\n1. Copy 2 files\n",
        "2026-01-01 10:00:00 INFO started 4 workers in 2 s\n" * 5,
        "path,asset,channel,time,model,status,labels,p_void,p_none\n"
        "a.PD,bay,1.1,2026-01-01,joint-1,pd,void,0.9,0.1\n",
        "day,temperature\n1,20.5\n2,21.5\n",
        "Results\nq,phase\n1,20\n2,30\n3,40\n" + "And so the text goes on. " * 20 + "\n4,50\n",
        bytes(range(256)) * 4,
    ],
    ids=["readme", "log", "export", "weather", "article", "binary"],
)
def test_other_files_are_unrecognised(content):
    with pytest.raises(RejectedError) as refusal:
        read(content)
    assert refusal.value.reason == "unrecognised"


def takes():
    return "time,phase,q\n" + "".join(f"{n % 50},{n * 7 % 360},{n % 9}\n" for n in range(150))


def mat_with_an_unknown_type():
    content = bytearray(saved(savemat, {"a": COUNTS}))
    content[176] = 99
    return bytes(content)


def huge_npy():
    header = {"descr": "<f8", "fortran_order": False, "shape": (10**6, 10**6)}
    return saved(np.lib.format.write_array_header_1_0, header)


@pytest.mark.parametrize(
    ("content", "said", "reason", "words"),
    [
        ("120,45\n30,350\n80,10\n", {}, "ambiguous_layout", "`layout`"),
        ("-100,20\n-80,300\n-90,100\n", {}, "ambiguous_layout", "`layout`"),
        ("0.1,1e-11\n20,3e-11\n59,2e-11\n", {}, "ambiguous_layout", "`layout`"),
        ("0.1,350,1e-11\n0.2,20,3e-11\n", {}, "ambiguous_layout", "3 columns"),
        ("phase,q\n0.25,5\n0.75,6\n", {}, "ambiguous_layout", "phase_cycles"),
        ("x,y\n5,350\n6,20\n", {}, "ambiguous_layout", "`layout`"),
        ("time,charge\n0.1,5\n0.2,6\n", {}, "no_phase", "`layout`"),
        ("q\tphase\n1,250\t20\n30\t40\n", {}, "ambiguous_number", "1,250"),
        ("q,phase\n1,20\nNaN,30\n2,40\n", {}, "not_finite", "row 3"),
        ("#DIV/0!,20\n-1,350\n2,40\n", {}, "not_finite", "row 1"),
        ("q,phase\n,20\n1,30\n2,40\n", {}, "not_finite", "row 2"),
        ("q,phase\n1,20\n2,30\n3", {}, "not_finite", "row 4"),
        ("q,phase\n1,20\n2,30\n3,5,40\n4,50\n", {}, "malformed", "row 4"),
        ("q,phase,channel\n1,20,A\n2,30,B\n", {}, "several_channels", "channels"),
        ("q_pC,phase\n1,20\n", {"unit": "mV"}, "unit_mismatch", "`unit`"),
        ("q,phase\n1,20\n", {"layout": "phase,magnitude"}, "bad_layout", "headed"),
        ("1,20\n", {"layout": "magnitude,fase"}, "bad_layout", "fase"),
        (csv(COUNTS / 7), {}, "not_counts", "raw counts"),
        (csv(COUNTS * 1e300), {}, "too_large", "pulses"),
        (csv(np.zeros((5000, 8), int)), {}, "too_large", "rows"),
        (csv(COUNTS)[:-9], {}, "not_finite", "row 10"),
        (huge_npy(), {"name": "a.npy"}, "too_large", "limit"),
        (saved(np.save, COUNTS)[:-5], {"name": "a.npy"}, "malformed", "copy"),
        (saved(np.save, np.array([{}])), {"name": "a.npy"}, "unrecognised", "pickled"),
        (
            saved(savemat, {"a": COUNTS, "b": COUNTS}),
            {"name": "a.mat"},
            "ambiguous_layout",
            "variable=",
        ),
        ("", {}, "malformed", "empty"),
        (mat_with_an_unknown_type(), {"name": "a.mat"}, "malformed", "damaged"),
        (bytes(5000), {}, "zero_filled", "zero"),
        ("time,phase,q\n10:00:01,20,\n10:00:02,30,\n", {}, "malformed", "lack"),
        ("time,phase,q\n1,20,\n2,30,\n", {}, "not_finite", "row 2"),
        ("time,phase,q\nsoon,20,1\nlater,30,2\n", {}, "bad_time", "'soon'"),
        ("phase,Amplitude (dB)\n20,1\n", {"unit": "mV"}, "unit_mismatch", "dBmV"),
        ("phase,Amplitude [mA]\n20,1\n", {"unit": "mV"}, "unit_mismatch", "mA"),
        ("phase,Amplitude [dBFS]\n20,1\n", {"unit": "mV"}, "unknown_unit", "dBFS"),
        ("phase [%],q\n20,1\n", {}, "unknown_unit", "phase_deg"),
        ("Winkel;Wert\n350;5\n20;6\n", {}, "ambiguous_layout", "'Wert'.*a.csv,phase magnitude"),
        (takes(), {}, "time_order", "start again"),
        (csv(LEVELS), {}, "ambiguous_layout", "`prps`"),
        (csv(LEVELS / 7), {}, "ambiguous_layout", "`prps`"),
        (csv(-LEVELS), {"layout": "prps"}, "unit_mismatch", "dBm"),
        (csv(PATTERN.T), {}, "ambiguous_layout", "`transposed`"),
        (csv(PATTERN[::-1]), {}, "ambiguous_layout", "`descending`"),
        (saved(np.save, np.eye(500, 400)), {"name": "a.npy"}, "ambiguous_layout", "transposed"),
        (csv(COUNTS), {"unit": "dBm"}, "bad_scale", "range="),
        (bytes(99), {"name": "a.bin", "layout": RAW}, "partial_record", "needs"),
        (detector_xml([1], [2, 3], [1]), {"name": "a.xml"}, "count_mismatch", "2 samples"),
        (ENTITIES, {"name": "a.xml"}, "too_large", "entities"),
        ("<svg/>", {"name": "a.xml"}, "unrecognised", "another kind"),
    ],
    ids=count(),
)
def test_what_cannot_be_read_for_certain_is_rejected(content, said, reason, words):
    with pytest.raises(RejectedError, match=words) as refusal:
        read(content, **said)
    assert refusal.value.reason == reason


@settings(max_examples=150)
@given(
    st.lists(st.sampled_from([*'019,,;\t \n\n"#.-e\0', "350", "phase", "q", "nan"]), max_size=40)
)
def test_any_text_is_read_or_rejected(pieces):
    try:
        blocks = list(read("".join(pieces)).blocks())
    except RejectedError:
        return
    assert all(np.isfinite(block.phase).all() for block in blocks)


@pytest.mark.skipif(not MEASURED.is_dir(), reason="the measured files are not here")
@pytest.mark.parametrize(
    ("name", "pulses"),
    [
        ("switchgear-pulses-1.csv", 1000),
        ("switchgear-pulses-3.csv", 1050),
        ("corona-matrix-1.csv", 3_390_159),
    ],
)
def test_measured_files_need_only_their_unit(name, pulses):
    binned = bin_recording(read((MEASURED / name).read_bytes(), unit="a.u."))
    assert binned.patterns[-1].counts.sum() + binned.patterns[-1].above_scale == pulses
