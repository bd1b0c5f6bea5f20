"""What goes wrong in an archive never replaces what the store knows."""

import os
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest

from prpd_batch import ingest, label, open_store, verify
from prpd_batch.jobs.remove import remove
from tests.exports import pulses, recordings, write, write_list

TRIGGERS = np.arange(501) / 50
MANIFEST = "path,asset,labels,split,unit\n" + "".join(
    f"bay{n},Bay {n},corona,test,V\n" for n in range(4)
)


def cut(**sizes):
    def change(stem):
        for suffix, size in sizes.items():
            os.truncate(stem.with_suffix(f".{suffix}"), size)

    return change


def zero(suffix, start, stop=None):
    def change(stem):
        data = np.fromfile(stem.with_suffix(suffix), np.uint8)
        data[start:stop] = 0
        data.tofile(stem.with_suffix(suffix))

    return change


def keep_lines(count, less=0):
    def change(stem):
        path = stem.with_suffix(".csv")
        text = "".join(path.read_text().splitlines(keepends=True)[:count])
        path.write_text(text[: len(text) - less])

    return change


def omicron(stem, seed):
    write(stem.with_suffix(".PD"), *pulses(seed), TM=TRIGGERS)


def without_phases(stem, seed):
    write(stem.with_suffix(".PD"), *pulses(seed)[:2], TM=TRIGGERS * 1.001**TRIGGERS)


def pulse_list(stem, seed):
    write_list(stem.with_suffix(".csv"), *pulses(seed))


def matrix(stem, seed):
    counts = np.random.default_rng(seed).poisson(3, (40, 50))
    counts[30:] = 0
    is_text = stem.name.startswith("text")
    np.savetxt(f"{stem}.csv", counts, "%d", ",") if is_text else np.save(stem, counts)


MISHAPS = {
    "emptied": (omicron, cut(PD=0, PH=0)),
    "all emptied": (omicron, cut(PD=0, PH=0, TM=0)),
    "cut at a record": (omicron, cut(PD=1200, PH=800)),
    "one pulse short": (omicron, cut(PD=5988, PH=3992)),
    "triggers cut": (omicron, cut(TM=800)),
    "pulses zeroed": (omicron, zero(".PD", 0)),
    "end of pulses zeroed": (omicron, zero(".PD", 4096)),
    "phases zeroed": (omicron, zero(".PH", 0)),
    "hole in phases": (omicron, zero(".PH", 512, 1024)),
    "phases lost": (omicron, lambda stem: stem.with_suffix(".PH").unlink()),
    "triggers lost": (omicron, lambda stem: stem.with_suffix(".TM").unlink()),
    "list emptied": (pulse_list, cut(csv=0)),
    "list zeroed": (pulse_list, zero(".csv", 0)),
    "header alone": (pulse_list, keep_lines(1)),
    "cut at a line": (pulse_list, keep_lines(200)),
    "cut in a number": (pulse_list, keep_lines(200, less=4)),
    "text matrix cut": (matrix, keep_lines(20)),
    "text matrix lost empty rows": (matrix, keep_lines(35)),
    "array zeroed": (matrix, zero(".npy", 2048)),
    "clock zeroed": (without_phases, zero(".TM", 3072)),
}


def test_a_damaged_file_is_rejected_by_name_and_the_old_reading_stays(archive, store, tmp_path):
    archive.mkdir()
    for seed, (name, (make, _)) in enumerate(MISHAPS.items()):
        make(archive / name, seed)
    ingest(archive, store=store)
    before = recordings(store)
    shutil.copytree(archive, tmp_path / "backup")
    for name, (_, spoil) in MISHAPS.items():
        spoil(archive / name)

    night = ingest(archive, store=store)
    assert {rejection.path for rejection in night.rejected} == set(before.index)
    assert (night.added, night.exit_code) == (0, 3)
    assert recordings(store).query("state == 'stored'").equals(before)

    shutil.copytree(tmp_path / "backup", archive, dirs_exist_ok=True)
    restored = ingest(archive, store=store)
    assert (restored.unchanged, restored.added, restored.updated) == (len(MISHAPS), 0, 0)
    assert recordings(store).equals(before)


def test_a_new_or_a_grown_version_supersedes(archive, store):
    whole = pulses(0, 5000)
    write(archive / "grown.PD", *(part[:1000] for part in whole))
    write(archive / "shorter.PD", *pulses(1, 5000), TM=TRIGGERS)
    write_list(archive / "shorter.csv", *pulses(2, 5000))
    matrix(archive / "text", 3)
    ingest(archive, store=store)
    write(archive / "grown.PD", *whole)
    write(archive / "shorter.PD", *pulses(4, 30))
    (archive / "shorter.TM").unlink()
    write_list(archive / "shorter.csv", *pulses(5, 30))
    np.savetxt(archive / "text.csv", np.eye(30, 50), "%d", ",")
    result = ingest(archive, store=store)
    assert (result.replaced, result.rejected) == (4, [])


def test_files_that_are_gone_are_reported_and_kept(archive, store):
    write(archive / "a/x.PD", *pulses(0))
    write(archive / "b/x.PD", *pulses(1))
    shutil.copytree(archive / "a", archive / "labelled")
    (archive / "manifest.csv").write_text("path,labels\nlabelled,void\n")
    ingest(archive, store=store)
    shutil.rmtree(archive / "b")
    shutil.rmtree(archive / "labelled")
    result = ingest(archive, store=store)
    assert (result.missing, result.exit_code, "b/x.PD" in result.notes[-1]) == (1, 0, True)
    assert recordings(store).labels[["a/x.PD", "b/x.PD"]].tolist() == ["void", ""]


@pytest.fixture
def described(archive, store):
    for n in range(4):
        write(archive / f"bay{n}/x.PD", *pulses(n, typical=0.02))
    (archive / "manifest.csv").write_text(MANIFEST)
    ingest(archive, store=store)
    return recordings(store)


def test_a_lost_manifest_replaces_nothing(archive, store, described):
    manifest = archive / "manifest.csv"
    write(archive / "bay0/new.PD", *pulses(9, typical=0.02))
    first_row = MANIFEST[: MANIFEST.index("bay1")]
    for left in [None, "", "\0" * 99, MANIFEST[:29], first_row, MANIFEST[:-30], MANIFEST[:-11]]:
        manifest.unlink() if left is None else manifest.write_text(left)
        night = ingest(archive, store=store)
        assert (night.exit_code, night.added, night.updated) == (3, 0, 0)
        assert "on purpose" in night.notes[0]
        assert recordings(store).reason["bay0/new.PD"] == "no_manifest"
        assert recordings(store).drop("bay0/new.PD").equals(described)
    manifest.write_text(MANIFEST)
    morning = ingest(archive, store=store)
    assert (morning.exit_code, morning.added, morning.unchanged) == (0, 1, 4)


def test_rows_and_the_manifest_can_be_removed_on_purpose(archive, store):
    for n in range(4):
        write(archive / f"bay{n}/x.PD", *pulses(n))
    rows = [f"bay{n},void\n" for n in range(4)]
    for kept, labelled in [(rows, 4), (rows[:3], 3), ([rows[0], "# end"], 1), (["*"], 0)]:
        (archive / "manifest.csv").write_text("".join(["path,labels\n", *kept]))
        assert ingest(archive, store=store).exit_code == 0
        assert (recordings(store).labels == "void").sum() == labelled
    (archive / "manifest.csv").unlink()
    assert ingest(archive, store=store).exit_code == 0


def test_a_stamp_inside_a_file_comes_before_its_mtime(archive, store):
    archive.mkdir()
    rows = "".join(f"2026-04-23T10:00:{n:02}.5,{250 + n},50\n" for n in range(9))
    (archive / "stamped.csv").write_text("timestamp,phase,q_pC\n" + rows)
    title = "Calibrated;01.01.2020\nDate;24.04.2026\nTime;11:30:00\nphase;q_pC\n250;5\n260;6\n"
    (archive / "titled.csv").write_text(title)
    ingest(archive, store=store)
    (archive / "manifest.csv").write_text("path,timezone\n*,+02:00\n")
    assert ingest(archive, store=store).updated == 2
    found = recordings(store)
    assert found.time.dt.strftime("%d %H:%M").tolist() == ["23 08:00", "24 09:30"]
    assert set(found.time_source) == {"file"}


def test_remove_makes_way_for_a_file_that_is_rightly_shorter(archive, store):
    for seed, name in enumerate("ab"):
        omicron(archive / name, seed)
    ingest(archive, store=store)
    cut(PD=1200, PH=800)(archive / "a")
    assert "prpd-batch remove" in ingest(archive, store=store).rejected[0].message
    assert remove("a.PD", store=store).paths == ["a.PD"]
    assert recordings(store).index.tolist() == ["b.PD"]
    assert ingest(archive, store=store).added == 1
    assert recordings(store).pulses.to_dict() == {"b.PD": 500, "a.PD": 100}
    assert verify(store=store).problems == []


def test_refresh_reads_again_and_keeps_labels_scales_and_times(archive, store):
    omicron(archive / "a", 0)
    ingest(archive, store=store, charge_scales=["5nC"])
    label("a.PD", "void", new_class=True, store=store)
    kept = recordings(store)[["labels", "label_source", "time", "hash"]]
    os.utime(archive / "a.PD", (2e9, 2e9))
    assert ingest(archive, store=store, refresh=True).replaced == 1
    assert recordings(store)[kept.columns].equals(kept)
    assert open_store(store)["patterns"].charge_scale.item() == 5e-9


def test_a_released_store_outlasts_a_manifest_lost_in_a_move(tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "store/released/format-1.tar.xz") as bundle:
        bundle.extractall(tmp_path, filter="data")
    columns = ["asset", "labels", "group", "split", "origin"]
    before = recordings("prpd-store").query("state == 'stored'")[columns]
    (tmp_path / "archive/manifest.csv").unlink()
    night = ingest("archive")
    assert (night.manifest_lost, night.added, night.moved) == (True, 0, 0)
    assert recordings("prpd-store").query("state == 'stored'")[columns].equals(before)
