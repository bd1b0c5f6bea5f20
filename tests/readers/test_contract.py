"""What every reader must do. A new format joins in by adding a writer to SAMPLES."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy.io import savemat

from prpd_batch.errors import RejectedError
from prpd_batch.pd.patterns import bin_recording
from prpd_batch.pd.pulses import BLOCK_PULSES, RECORD
from prpd_batch.pd.units import UNITS
from prpd_batch.readers.archive import Archive
from prpd_batch.readers.formats import READERS, find_file_sets
from prpd_batch.readers.protocol import Entry

RNG = np.random.default_rng(0)
COUNT = BLOCK_PULSES + 100
VOLTS, PHASE = RNG.uniform(0.1, 0.6, COUNT).astype("f4"), RNG.beta(9, 3, COUNT)
SECONDS = np.sort(RNG.uniform(0, 10, COUNT))
RANGE = [(0, 1), (0, 1)]
MATRIX = np.histogram2d(VOLTS, PHASE, (40, 50), RANGE)[0]
ENTRY = Entry("bay", "", 0, "mtime", "UTC", "bay", unit="V")


def omicron(path):
    np.rec.fromarrays([VOLTS, SECONDS], dtype=RECORD).tofile(path)
    PHASE.tofile(path.with_suffix(".PH"))


def pulse_list(path):
    columns = np.c_[SECONDS, PHASE * 360, VOLTS]
    np.savetxt(path, columns, "%.12g", ",", header="time,phase,magnitude", comments="")


SAMPLES = {
    ".PD": omicron,
    ".Q": omicron,
    ".csv": pulse_list,
    ".tsv": lambda path: np.savetxt(path, MATRIX, "%d", "\t"),
    ".npy": lambda path: np.save(path, MATRIX),
    ".mat": lambda path: savemat(path, {"counts": MATRIX}, do_compression=True),
}


@pytest.fixture(params=SAMPLES)
def sample(request, tmp_path):
    path = tmp_path / f"Süd 2.1.1{request.param}"
    SAMPLES[request.param](path)
    return path


def file_sets_in(folder):
    return find_file_sets(Archive(str(folder)).list().files)


def read(path, entry=ENTRY):
    (file_set,) = file_sets_in(path.parent)
    return READERS[file_set.reader].read(Archive(str(path.parent)).open, file_set.files, entry)


def copied_blocks(pulses):
    return [(block.records.copy(), block.phase.copy()) for block in pulses.blocks()]


def test_every_reader_has_a_sample(tmp_path):
    for n, (suffix, write) in enumerate(SAMPLES.items()):
        write(tmp_path / f"{n}{suffix}")
    assert {file_set.reader for file_set in file_sets_in(tmp_path)} == set(READERS)


def test_a_recording_is_found_once_in_any_letter_case_and_the_manifest_is_not(sample):
    for path in list(sample.parent.iterdir()):
        path.rename(path.with_name(path.name.swapcase()))
    (sample.parent / "manifest.csv").write_text("path,unit\n*,V\n")
    assert [file_set.path for file_set in file_sets_in(sample.parent)] == [sample.name.swapcase()]


def test_blocks_are_bounded_contiguous_and_the_same_each_time(sample):
    pulses = read(sample)
    assert pulses.unit in UNITS
    for records, phase in pulses.blocks():
        assert (records.dtype, phase.dtype) == (RECORD, np.float64)
        assert len(records) == len(phase) <= BLOCK_PULSES
        assert records.flags.c_contiguous
        assert phase.flags.c_contiguous
    np.testing.assert_equal(copied_blocks(pulses), copied_blocks(pulses))


def test_every_pulse_reaches_its_cell(sample):
    (pattern,) = bin_recording(read(sample), scales=[1.0]).patterns
    assert (pattern.counts.reshape(40, 10, 50, 10).sum(axis=(1, 3)) == MATRIX).all()


def test_what_a_file_cannot_give_is_missing(sample):
    pulses = read(sample, replace(ENTRY, unit="mV"))
    timed = any(records["seconds"].any() for records, _ in copied_blocks(pulses))
    assert np.isfinite([pulses.start_s, pulses.end_s]).tolist() == [timed, timed]
    assert pulses.unit == ("a.u." if pulses.full_scale == 1 else "mV")


@pytest.mark.parametrize("damage", ["cut short", "noise", "zeros at the end"])
def test_a_damaged_file_is_rejected_with_a_reason(sample, damage):
    whole = sample.read_bytes()
    cut = whole.rfind(b",", 0, 2000) if sample.suffix == ".csv" else len(whole) // 2 + 7
    noise = np.random.default_rng(1).bytes(len(whole))
    damaged = {
        "cut short": whole[:cut],
        "noise": noise,
        "zeros at the end": whole[:cut] + bytes(99),
    }
    sample.write_bytes(damaged[damage])
    with pytest.raises(RejectedError) as refusal:
        bin_recording(read(sample))
    assert refusal.value.reason.isidentifier()


def test_the_reader_in_the_manual_works(tmp_path):
    manual = (Path(__file__).parents[2] / "docs/formats.md").read_text("utf-8")
    exec(manual.split("```python")[1].split("```")[0], reader := {})
    np.c_[VOLTS, PHASE * 360].astype("<f4").tofile(tmp_path / "a.qphi")
    archive = Archive(str(tmp_path))
    (files,) = reader["find"](archive.list().files)
    assert bin_recording(reader["read"](archive.open, files, ENTRY)).quantities.pulses == COUNT
