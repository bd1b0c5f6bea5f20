"""A recording's labels, group and split, from manifests, copies and engineers."""

import shutil

import numpy as np
import pytest

from prpd_batch import ingest
from prpd_batch.labels import settle
from prpd_batch.pd.labels import parse_labels
from prpd_batch.store.feedback import FEEDBACK
from prpd_batch.store.recordings import RECORDINGS
from prpd_batch.store.repository import Store
from tests.exports import pulses, recordings, write, write_list


def settled(store, path):
    return tuple(recordings(store).loc[path, ["labels", "group", "split"]])


@pytest.mark.parametrize("text", ["LABELS", "TODO", "?", "pd", "Unknown", "void+clipped", "<x>"])
def test_a_slip_is_refused(text):
    with pytest.raises(ValueError, match="not a source"):
        parse_labels(text)


def test_an_engineer_comes_before_the_manifest_and_that_before_a_family(archive, store):
    write(archive / "a.PD", *pulses(0))
    write(archive / "b.PD", *pulses(1))
    (archive / "manifest.csv").write_text("path,labels\na.PD,void\n")
    ingest(archive, store=store)

    def say(action, labels=""):
        def change(snapshot):
            hashes = RECORDINGS.read(snapshot, ["hash"])["hash"]
            FEEDBACK.append(
                snapshot, {"action": [action] * 2, "hash": hashes, "labels": [labels] * 2}
            )
            settle(snapshot, [0, 1])

        Store(store).write("Label", change)
        return recordings(store)[["labels", "label_source"]].to_numpy().tolist()

    assert say("family", "surface") == [["void", "manifest"], ["surface", "family"]]
    assert say("label", "corona") == [["corona", "engineer"]] * 2
    assert say("family", "surface") == [["corona", "engineer"]] * 2
    assert say("withdraw") == [["void", "manifest"], ["", "manifest"]]


def test_labelled_copies_in_a_second_archive_label_their_originals(archive, store, tmp_path):
    for n in range(3):
        write(archive / f"bay{n}/x.PD", *pulses(n))
    other = shutil.copytree(archive, tmp_path / "other")
    for n in range(3):
        (other / f"bay{n}").rename(other / f"set{n}")
    manifest = "path,labels,group,split\nset0,void,day 1,train\nset1,corona,day 1,test\n"
    (other / "manifest.csv").write_text(manifest)
    for root in (archive, other, archive):
        ingest(root, store=store)
    assert [settled(store, f"bay{n}/x.PD") for n in range(3)] == [
        ("void", "day 1", "train"),
        ("corona", "day 1", "test"),
        ("", "bay2", ""),
    ]


def test_groups_that_share_pulses_are_one_until_they_no_longer_do(archive, store):
    for path, seed in [("a/1.PD", 0), ("a/2.PD", 1), ("b/1.PD", 0), ("b/2.PD", 2)]:
        write(archive / path, *pulses(seed))
    for manifest, groups in [("*,", "aaab"), ("a,g\nb,h", "gggg"), ("a,g\nb,h\nb/1.PD,g", "gggh")]:
        (archive / "manifest.csv").write_text(f"path,group\n{manifest}\n")
        ingest(archive, store=store)
        assert "".join(recordings(store).group) == groups


def test_the_same_pulses_in_another_form_stay_on_one_side_of_the_split(archive, store):
    forms = ["rounded.csv", "sorted.csv", "units.csv", "unphased.PD"]
    originals = [pulses(seed, 2000, duration_s=130) for seed in range(24)]
    for seed, original in enumerate(originals):
        write(archive / f"train/{seed:02}.PD", *original)
    write_list(archive / "test/rounded.csv", *originals[0], "%.0f")
    magnitude, _, phase = originals[1]
    write_list(archive / "test/sorted.csv", np.sort(magnitude), None, phase[magnitude.argsort()])
    write_list(archive / "test/units.csv", *originals[2], unit="mV")
    write(archive / "test/unphased.PD", *originals[3][:2], TM=np.arange(6501) / 50 - 0.0033)
    (archive / "manifest.csv").write_text("path,labels,split\ntrain,void,train\ntest,,test\n")

    [note] = ingest(archive, store=store).notes
    assert "same pulses" in note
    for seed, form in enumerate(forms):
        assert settled(store, f"train/{seed:02}.PD") == settled(store, f"test/{form}")
        assert settled(store, f"test/{form}")[::2] == ("void", "test")
    assert (recordings(store).split == "train").sum() == 20
