import os
import shutil
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

import prpd_batch
from prpd_batch import PrpdError, ingest
from prpd_batch.ingestion import decode
from prpd_batch.model.training_set import choose_training_set
from prpd_batch.store.recordings import read_unstored
from prpd_batch.store.repository import Store
from tests.exports import content, detector_xml, histogram, pulses, recordings, write, write_fleet


def patterns(store):
    return prpd_batch.open_store(store)["patterns"].to_dataset()


@pytest.mark.parametrize("name", ["MPD 800 1.1.1-20260101_00h00m00s000ms.PD", "0001/unit1.1.Q"])
def test_counts_equal_numpy_cell_for_cell(archive, store, name):
    magnitude, seconds, phase = pulses(0, 100_000)
    write(archive / "bay" / name, magnitude, seconds, phase)
    ingest(archive, store=store, charge_scales=["50pC", "1nC"])
    for scale in (5e-11, 1e-9):
        found = patterns(store).sel(asset="bay", charge_scale=scale).squeeze()
        np.testing.assert_array_equal(found.counts, histogram(magnitude, phase, scale))
        assert found.above_scale == (abs(magnitude.astype(float)) > scale).sum()


def test_appends_across_shards_keep_every_pattern(archive, store):
    for first, count in [(0, 100), (100, 170), (270, 3)]:
        write_fleet(archive, count, first, duration_s=1)
        result = ingest(archive, store=store, charge_scales=["100pC"])
        assert (result.added, result.unchanged) == (count, first)
    found, rows = patterns(store), recordings(store)
    for path, row in zip(rows.index[::9], range(0, 273, 9), strict=True):
        magnitude, _, phase = pulses(int(path[-8:-5]), duration_s=1)
        np.testing.assert_array_equal(found.counts[row], histogram(magnitude, phase, 1e-10))


def test_a_recording_too_large_to_hold_is_decoded_again_into_the_same_store(
    archive, store, tmp_path, monkeypatch
):
    write(archive / "b/long.PD", *pulses(0, 9000, duration_s=70 * 60))
    write_fleet(archive, 2)
    ingest(archive, store=tmp_path / "held", charge_scales=["50pC", "1nC"])
    monkeypatch.setattr(decode, "_HELD_BYTES", 20_000)
    ingest(archive, store=store, charge_scales=["50pC", "1nC"])
    for name in ("log_counts", "binary", "gaps", "window", "charge_scale"):
        np.testing.assert_array_equal(patterns(store)[name], patterns(tmp_path / "held")[name])
    assert (prpd_batch.verify(store=store).compared, len(patterns(store).pattern)) == (3, 144)


def test_a_second_run_adds_only_what_is_new_even_with_an_old_mtime(archive, store):
    write_fleet(archive, 3)
    ingest(archive, store=store)
    before = content(store)
    assert (ingest(archive, store=store).added, content(store)) == (0, before)
    os.utime(write(archive / "late" / "a.PD", *pulses(9)), (1e9, 1e9))
    assert ingest(archive, store=store).added == 1


def test_an_absurd_mtime_does_not_stop_the_run(archive, store):
    os.utime(write(archive / "a.PD", *pulses(0)), (1.2e10, 1.2e10))
    assert ingest(archive, store=store).added == 1


def test_scales_in_another_unit_are_reported(archive, store):
    write(archive / "a.PD", *pulses(0))
    [note] = ingest(archive, store=store, charge_scales=["1V"]).notes
    assert ("--charge-scale" in note, patterns(store).charge_scale.item() < 1e-9) == (True, True)


def test_names_as_they_come(archive, store):
    for n, name in enumerate(["Süd 変電所/v1.2 test.pd", "bay/UNIT1.1.q", "bay/unit1.2.Q"]):
        write(archive / name, *pulses(n))
    (archive / "bay/UNIT1.1.PH").rename(archive / "bay/unit1.1.ph")
    (archive / "bay/._unit1.2.Q").write_bytes(b"resource fork")
    (archive / "bay/photo.jpg").write_bytes(b"")
    write(archive / os.fsdecode(b"caf\xe9/a.PD"), *pulses(7))
    result = ingest(archive, store=store)
    assert (result.added, result.unrecognised, result.rejected) == (4, 2, [])


def test_a_zip_is_read_like_a_folder(archive, store, tmp_path):
    write(tmp_path / "loose/bay/a.PD", *pulses(0, 70_000))
    shutil.make_archive(archive / "bay/2025", "zip", tmp_path / "loose/bay")
    ingest(archive, store=store)
    ingest(tmp_path / "loose", store=tmp_path / "other")
    assert recordings(store).index.tolist() == ["bay/2025.zip/a.PD"]
    np.testing.assert_array_equal(patterns(store).counts, patterns(tmp_path / "other").counts)


def test_empty_files_are_recordings_and_not_copies(archive, store):
    write(archive / "a/x.PD", [], [], [], TM=np.arange(501) / 50)
    write(archive / "b/x.PD", [], [])
    assert ingest(archive, store=store).added == 2
    np.testing.assert_array_equal(recordings(store).repetition_rate_hz, [0, np.nan])


def spoil(column, value, at=250):
    def change(path):
        arrays = [array.astype(float) for array in pulses(5)]
        arrays[column][at] = value
        write(path, *arrays)

    return change


def truncate(suffix, size):
    return lambda path: os.truncate(path.with_suffix(suffix), size)


FAULTS = [
    ("count_mismatch", truncate(".PH", 800)),
    ("partial_record", truncate(".PD", 1205)),
    ("zero_filled", lambda path: path.write_bytes(bytes(6000))),
    ("time_jump", spoil(1, 6 * 86_400, at=-1)),
    ("time_order", spoil(1, np.arange(500) % 100 / 10, at=slice(None))),
    ("not_coulombs", lambda path: write(path, *pulses(5, typical=5e-6))),
    ("no_phase", lambda path: path.with_suffix(".PH").unlink()),
    ("not_finite", spoil(0, np.nan)),
    ("not_finite", spoil(1, np.inf)),
    ("not_finite", spoil(2, np.nan)),
    ("phase_range", spoil(2, 270)),
    ("too_long", spoil(1, 1e300)),
    ("too_long", spoil(1, -1e300, at=0)),
    ("magnitude_range", spoil(0, 1e30)),
    ("not_coulombs", lambda path: write(path, *pulses(5, typical=0.02))),
    ("native_stream", lambda path: path.write_bytes(b"mtronix Stream File".ljust(48))),
]


def test_each_bad_file_gets_its_reason_once_and_is_picked_up_when_repaired(archive, store):
    write(archive / "good.PD", *pulses(99))
    paths = [archive / f"bad{n:02d}.PD" for n in range(len(FAULTS))]
    for path, (_, fault) in zip(paths, FAULTS, strict=True):
        fault(write(path, *pulses(5)))
    first = ingest(archive, store=store)
    assert [rejection.reason for rejection in first.rejected] == [reason for reason, _ in FAULTS]
    assert (first.added, first.exit_code) == (1, 3)
    assert ingest(archive, store=store).exit_code == 0

    for n, path in enumerate(paths):
        write(path, *pulses(n))
    assert ingest(archive, store=store).added == len(FAULTS)
    assert set(recordings(store).state) == {"stored"}


def test_a_corrupt_time_deep_in_a_long_file_is_rejected(archive, store):
    magnitude, seconds, phase = pulses(0, 80_000, duration_s=200)
    seconds[50_000] = 1e300
    write(archive / "a.PD", magnitude, seconds, phase)
    [rejection] = ingest(archive, store=store).rejected
    assert (rejection.reason, "pulse 50,001" in rejection.message) == ("time_order", True)


def test_what_cannot_be_listed_is_rejected_until_it_is_gone(archive, store):
    write(archive / "bay/a.PD", *pulses(0))
    (archive / "bay/back").symlink_to(archive)
    (archive / "broken.PD").symlink_to("nowhere")
    (archive / "half.zip").write_bytes(b"PK\x03\x04")
    (archive / "itself").symlink_to("itself")
    (archive / "raw.stm").write_bytes(b"mtronix Stream File")
    result = ingest(archive, store=store)
    reasons = ["link_loop", "unreadable", "unreadable", "link_loop", "native_stream"]
    assert (result.added, [r.reason for r in result.rejected]) == (1, reasons)
    assert ingest(archive, store=store).exit_code == 0
    for rejection in result.rejected:
        (archive / rejection.path).unlink()
    ingest(archive, store=store)
    assert recordings(store).index.tolist() == ["bay/a.PD"]


def test_a_zip_that_expands_beyond_the_limit_is_refused_unopened(archive, store):
    archive.mkdir()
    with zipfile.ZipFile(archive / "a.zip", "w") as file:
        file.writestr("a.PD", bytes(12))
        file.getinfo("a.PD").file_size = 3 * 2**40
    assert [r.reason for r in ingest(archive, store=store).rejected] == ["too_large"]


def test_a_file_that_grows_while_it_is_read_waits_for_the_next_run(archive, store, monkeypatch):
    from prpd_batch.readers.archive import Archive

    path, real_open = write(archive / "a.PD", *pulses(0)), Archive.open

    def open_during_a_transfer(self, file):
        write(path, *pulses(0, 600))
        return real_open(self, file)

    with monkeypatch.context() as patch:
        patch.setattr(Archive, "open", open_during_a_transfer)
        assert [r.reason for r in ingest(archive, store=store).rejected] == ["changing"]
    assert ingest(archive, store=store).added == 1
    assert recordings(store).pulses.tolist() == [600]


def test_copies_and_moved_files_are_stored_once(archive, store):
    write(archive / "a/x.PD", *pulses(0))
    shutil.copytree(archive / "a", archive / "b")
    assert ingest(archive, store=store).copies == 1
    (archive / "a").rename(archive / "c")
    ingest(archive, store=store)
    assert recordings(store).state.to_dict() == {"b/x.PD": "stored", "c/x.PD": "copy"}
    moved = archive.rename(archive.with_name("remounted"))
    shutil.rmtree(moved / "b")
    assert ingest(moved, store=store).moved == 1
    assert patterns(store).asset.values.tolist() == ["c"]
    assert patterns(store).pattern.values.tolist() == [0]


def test_a_changed_file_supersedes_its_rows_and_its_copy_takes_over(archive, store):
    write(archive / "a/x.PD", *pulses(0, 100))
    shutil.copytree(archive / "a", archive / "b")
    ingest(archive, store=store)
    write(archive / "a/x.PD", *pulses(1, 200))
    assert ingest(archive, store=store).replaced == 1
    assert recordings(store).pulses.to_dict() == {"a/x.PD": 200, "b/x.PD": 100}
    assert patterns(store).counts.sum(["charge_bin", "phase_bin"]).values.tolist() == [200, 100]


def test_a_file_that_is_damaged_or_deleted_later_loses_nothing(archive, store):
    write_fleet(archive, 3)
    ingest(archive, store=store)
    shutil.rmtree(archive / "bay0")
    os.truncate(next(archive.glob("bay1/*.PD")), 100)
    assert len(ingest(archive, store=store).rejected) == 1
    assert patterns(store).sizes["pattern"] == 3


def test_editing_the_manifest_updates_the_recordings_that_it_concerns(archive, store):
    write_fleet(archive, 3)
    ingest(archive, store=store)
    manifest = "path,asset,labels,phase_offset\nbay0,T1,corona,\nbay1,,,180\n"
    (archive / "manifest.csv").write_text(manifest)
    result = ingest(archive, store=store)
    assert (result.updated, result.replaced) == (1, 1)
    assert recordings(store).set_index("asset").labels["T1"] == "corona"
    first_half = patterns(store).counts.isel(phase_bin=slice(250))
    assert (first_half.sel(asset="T1").sum(), first_half.sel(asset="bay1").sum()) == (0, 500)


def test_a_copy_kept_for_testing_keeps_its_original_out_of_training(archive, store):
    write(archive / "a/x.PD", *pulses(0))
    shutil.copytree(archive / "a", archive / "b")
    (archive / "manifest.csv").write_text("path,labels,split\na,,train\nb,void,test\n")
    ingest(archive, store=store)
    original = recordings(store).loc["a/x.PD"]
    assert (original.state, original.labels, original.split) == ("stored", "void", "test")


def test_a_test_copy_in_another_archive_does_so_too(archive, store, tmp_path):
    write_fleet(archive, 3)
    (archive / "manifest.csv").write_text("path,labels\nbay0,void\nbay1,void\nbay2,corona\n")
    other = shutil.copytree(archive / "bay0", tmp_path / "other")
    (other / "manifest.csv").write_text("path,split\n*,test\n")
    for root in (archive, other):
        ingest(root, store=store)
    assert list(choose_training_set(Store(store).read()).members["group"]) == ["bay1", "bay2"]


def test_asked_scales_stay_until_others_are_asked(archive, store):
    write(archive / "a.PD", *pulses(0))
    for asked, expected in [(["1nC"], [1e-9]), ([], [1e-9]), (["2nC", "5nC"], [2e-9, 5e-9])]:
        ingest(archive, store=store, charge_scales=asked)
        assert patterns(store).charge_scale.values.tolist() == expected


@pytest.mark.parametrize("mount_point_exists", [False, True])
def test_a_missing_archive_leaves_the_store_untouched(archive, store, mount_point_exists):
    if mount_point_exists:
        archive.mkdir()
    with pytest.raises(PrpdError, match="mounted"):
        ingest(archive, store=store)
    assert not store.exists()


def test_a_store_inside_the_archive_is_not_ingested(archive):
    write(archive / "a.PD", *pulses(0))
    ingest(archive, store=archive / "store")
    assert ingest(archive, store=archive / "store").unrecognised == 0


def test_worker_processes_give_the_same_store_as_threads(archive, store, tmp_path):
    write_fleet(archive, 150)
    ingest(archive, store=store)
    environment = dict(os.environ)
    ingest(archive, store=tmp_path / "other", workers=2)
    assert os.environ == environment
    assert content(store) == content(tmp_path / "other")


def test_every_file_that_is_not_stored_has_a_name_and_a_reason(archive, store):
    write(archive / "a.PD", *pulses(0))
    write(archive / "copy.PD", *pulses(0))
    write(archive / "lost.PD", *pulses(1)).unlink()
    write(archive / "noted.PD", *pulses(2), AC=bytes(30))
    (archive / "photo.jpg").write_bytes(b"")
    (archive / "README.txt").write_text("Measured in May.")
    (archive / "zeroed.csv").write_bytes(bytes(5000))
    result = ingest(archive, store=store)
    assert read_unstored(Store(store).read()).set_index("path").reason.to_dict() == {
        "README.txt": "unrecognised",
        "copy.PD": "copy",
        "lost.PH": "no_pulses",
        "photo.jpg": "unrecognised",
        "zeroed.csv": "zero_filled",
    }
    assert (result.added, result.unrecognised, result.unchanged) == (2, 2, 0)
    assert "noted.AC ends in the middle of a record, and was set aside" in result.notes[0]


def test_a_folder_with_nothing_readable_says_what_it_holds(archive, store):
    archive.mkdir()
    for name in ("a.dat", "b.dat", "c.jpg"):
        (archive / name).write_bytes(bytes(range(1, 67)))
    with pytest.raises(PrpdError, match=r"2 \.dat, 1 \.jpg"):
        ingest(archive, store=store)
    (archive / "manifest.csv").write_text("path,layout\n*,prps header=2 shape=8x8 dtype=uint8\n")
    result = ingest(archive, store=store)
    assert (result.added, result.copies, result.unrecognised) == (1, 1, 1)


def test_a_detectors_xml_gives_channel_set_up_and_time(archive, store):
    archive.mkdir()
    (archive / "a.xml").write_text(detector_xml([1.0], [400], [3], synchronized="No"))
    (archive / "b.xml").write_text(detector_xml([2.0], [400], [3], date="2000-01-01"))
    for manifest, channel in [("path\n*", "TEV"), ("path,channel\na.xml,door", "door")]:
        (archive / "manifest.csv").write_text(manifest)
        ingest(archive, store=store)
        found = recordings(store)[["channel", "setup", "time_source", "phase_reference", "unit"]]
        assert found.to_numpy().tolist() == [
            [channel, "UHF PD Detector TEV", "file", "unknown", "a.u."],
            ["TEV", "UHF PD Detector TEV", "mtime", "known", "a.u."],
        ]


def test_an_archive_on_a_web_server(archive, store):
    write(archive / "bay/a.PD", *pulses(0, 40_000))
    handler = partial(SimpleHTTPRequestHandler, directory=archive)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        results = [ingest(f"http://127.0.0.1:{server.server_port}", store=store) for _ in "12"]
        server.shutdown()
    assert [(result.added, result.unchanged) for result in results] == [(1, 0), (0, 1)]
