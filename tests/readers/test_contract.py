"""What every reader must do. A new format joins in by adding a writer to SAMPLES."""

import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas
import pytest
from scipy.io import savemat

from prpd_batch import ingest
from prpd_batch.errors import RejectedError
from prpd_batch.pd.patterns import bin_recording
from prpd_batch.pd.pulses import BLOCK_PULSES, RECORD
from prpd_batch.pd.units import UNITS
from prpd_batch.readers.archive import Archive
from prpd_batch.readers.formats import find_file_sets, read_pulses, readers
from prpd_batch.readers.protocol import Entry
from tests.exports import detector_xml

RNG = np.random.default_rng(0)
# Levels by cycle and phase slot, which every format can hold without loss.
LEVELS = RNG.integers(20, 150, (1000, 100)) * (RNG.random((1000, 100)) < 0.34)
CYCLE, SLOT = np.nonzero(LEVELS)
VOLTS, PHASE = (LEVELS[CYCLE, SLOT] + 0.5) / 200, (SLOT + 0.5) / 100
SECONDS = (CYCLE + PHASE) / 50
MATRIX = np.histogram2d(VOLTS, PHASE, (40, 50), [(0, 1), (0, 1)])[0]
TABLE = pandas.DataFrame({"time": SECONDS, "phase": PHASE * 360, "magnitude": VOLTS})
ENTRY = Entry(unit="V", stated=frozenset(["unit"]))
PLUG_IN_PROJECT = """
build-system = { requires = ["hatchling"], build-backend = "hatchling.build" }
[project]
name = "qphi-reader"
version = "1.0"
"""
LAYOUTS = {".dat": "prps header=3 shape=1000x100 dtype=uint8 range=0.0025:1.2775"}


def omicron(path):
    np.rec.fromarrays([VOLTS, SECONDS], dtype=RECORD).tofile(path)
    PHASE.tofile(path.with_suffix(".PH"))


def vectors(path):
    np.savetxt(path, VOLTS, "%.6g")
    np.savetxt(path.with_name(path.name.replace("_amp", "_phase")), PHASE * 360, "%.6g")


def workbook(path):
    row, column = np.nonzero(MATRIX)
    cells = {"phase": column * 7.2 + 3, "magnitude": row / 40 + 0.01, "count": MATRIX[row, column]}
    pandas.DataFrame(cells).to_excel(path, index=False)


def xml(path):
    path.write_text(detector_xml((SLOT / 5).round(1), VOLTS, np.ones_like(SLOT)))


SAMPLES = {
    ".PD": omicron,
    ".Q": omicron,
    ".csv": lambda path: TABLE.to_csv(path, index=False),
    ".csv.gz": lambda path: TABLE.to_csv(
        path, index=False, compression={"method": "gzip", "compresslevel": 1}
    ),
    ".tsv": lambda path: np.savetxt(path, MATRIX, "%d", "\t"),
    "_amp.txt": vectors,
    ".npy": lambda path: np.save(path, MATRIX),
    ".mat": lambda path: savemat(path, {"counts": MATRIX}, do_compression=True),
    ".xlsx": workbook,
    ".parquet": TABLE.to_parquet,
    ".xml": xml,
    ".dat": lambda path: path.write_bytes(b"hdr" + LEVELS.astype("u1").tobytes() + b"tail"),
    ".qphi": lambda path: np.c_[VOLTS, PHASE * 360].astype("<f4").tofile(path),
}


@pytest.fixture(scope="module", autouse=True)
def plug_in(tmp_path_factory):
    """The manual's reader, installed as a package of its own."""
    manual = (Path(__file__).parents[2] / "docs/formats.md").read_text("utf-8")
    code, project = (manual.split(f"```{kind}")[1].split("```")[0] for kind in ("python", "toml"))
    source, site = tmp_path_factory.mktemp("qphi"), tmp_path_factory.mktemp("site-packages")
    (source / "qphi_reader.py").write_text(code)
    (source / "pyproject.toml").write_text(PLUG_IN_PROJECT + project)
    uv = [Path(__file__).parents[2] / "uvw", "pip", "install", "--python", sys.executable]
    subprocess.run([*uv, "--offline", "--no-build-isolation", "--target", site, source], check=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(site)
        readers.cache_clear()
        yield readers()["qphi"]
    readers.cache_clear()


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    root = tmp_path_factory.mktemp("samples")
    for suffix, write in SAMPLES.items():
        (root / f"as{suffix}").mkdir()
        write(root / f"as{suffix}" / f"Süd 2.1.1{suffix}")
    return root


@pytest.fixture(params=SAMPLES)
def sample(request, samples, tmp_path):
    folder = shutil.copytree(samples / f"as{request.param}", tmp_path / "sample")
    return folder / f"Süd 2.1.1{request.param}"


def file_sets_in(folder):
    return find_file_sets(Archive(str(folder)).list().files, binary_too=True)


def read(path, entry=ENTRY):
    (file_set,) = file_sets_in(path.parent)
    entry = replace(entry, layout=LAYOUTS.get(path.suffix, ""))
    return read_pulses(Archive(str(path.parent)).open, file_set, entry)


def copied_blocks(pulses):
    return [(block.records.copy(), block.phase.copy()) for block in pulses.blocks()]


def test_every_reader_has_a_sample_and_a_version(samples):
    assert {file_set.reader for file_set in file_sets_in(samples)} == set(readers())
    assert all(reader.VERSION >= 1 for reader in readers().values())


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
    assert len(VOLTS) > BLOCK_PULSES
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
    cut = whole.rfind(b",", 0, 2000) if sample.suffix == ".csv" else len(whole) // 16 * 8 + 7
    noise = np.random.default_rng(1).bytes(len(whole) - 5)
    damaged = {
        "cut short": whole[:cut],
        "noise": noise,
        "zeros at the end": whole[:cut] + bytes(99),
    }
    sample.write_bytes(damaged[damage])
    with pytest.raises(RejectedError) as refusal:
        bin_recording(read(sample))
    assert refusal.value.reason.isidentifier()


def test_a_new_version_of_a_reader_retries_what_it_rejected(plug_in, archive, store, monkeypatch):
    archive.mkdir()
    SAMPLES[".qphi"](archive / "a.qphi")
    (archive / "manifest.csv").write_text("path,unit\n*,V\n")

    def refuse(*_):
        raise RejectedError("unsupported", "it is too new.")

    with monkeypatch.context() as patch:
        patch.setattr(plug_in, "read", refuse)
        assert len(ingest(archive, store=store).rejected) == 1
    assert ingest(archive, store=store).added == 0
    monkeypatch.setattr(plug_in, "VERSION", 2)
    assert ingest(archive, store=store).added == 1


def test_a_plug_in_owns_what_it_claims(plug_in, samples, monkeypatch):
    monkeypatch.setattr(plug_in, "find", lambda files: [(file,) for file in files.values()])
    assert [file_set.reader for file_set in file_sets_in(samples / "as.csv")] == ["qphi"]
