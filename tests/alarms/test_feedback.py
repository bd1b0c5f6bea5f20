import json

import pytest
from typer.testing import CliRunner

from prpd_batch import PrpdError
from prpd_batch.cli import app
from prpd_batch.model.training_set import choose_training_set
from prpd_batch.store.repository import Store
from tests.alarms.site import brief
from tests.exports import recordings


def command(site, *arguments):
    result = CliRunner().invoke(app, [*arguments, "--store", str(site.store), "--json"])
    assert result.exit_code == 0, result.exception
    return json.loads(result.stdout)


def test_an_engineers_label_overrules_the_model_both_ways(site):
    site.record("missed", [-2, -1])
    [missed] = site.record("missed", 0)
    site.record("wrong", [-1, 0], "particle_sf6")
    assert brief(site.night().announced) == [("wrong", "particle_sf6")]
    command(site, "label", missed, "--as", "Void")
    site.label(site.archive / "wrong", "no PD")
    update = site.update()
    assert brief(update.announced) == [("missed", "void")]
    assert brief(update.closed) == [("wrong", "particle_sf6")]


def test_labels_survive_ingest_keep_their_history_and_feed_training(site):
    [path] = site.record("a", 0)
    site.record("b", 0)
    site.manifest("path,labels\n*,none\n")
    site.ingest()
    site.label(path, "corona", by="first shift")
    site.label(0, "void", note="opened the joint")

    site.manifest("path,labels,group\n*,none,all\n")
    (site.archive / "a").rename(site.archive / "moved")
    site.ingest(charge_scales=["500pC"])
    assert sorted(recordings(site.store).labels) == ["none", "void"]
    assert choose_training_set(Store(site.store).read()).split.classes == ("void", "none")

    site.label("moved", withdraw=True)
    site.ingest(charge_scales=["1nC"])
    assert list(recordings(site.store).labels) == ["none", "none"]
    history = command(site, "label", "moved", "--history")["entries"]
    assert [(e["action"], e["labels"], e["previous"], e["note"]) for e in history] == [
        ("label", "corona", "none", ""),
        ("label", "void", "corona", "opened the joint"),
        ("withdraw", "", "void", ""),
    ]
    assert history[0]["by"] == "first shift"


def test_an_acknowledged_alarm_is_quiet_through_a_new_ingest_until_it_grows(site):
    site.record("bay", range(-8, 1), "void")
    site.ingest()
    site.score()
    [alarm] = command(site, "status")["open_alarms"]
    command(site, "label", "--ack", alarm["id"], "--note", "outage in May")
    assert not site.report().new_alarms

    site.ingest(charge_scales=["500pC"])
    site.update()
    site.record("bay", 1, "void")
    assert not site.night(1).announced
    assert [a.id for a in site.status().acknowledged_alarms] == [alarm["id"]]

    site.record("bay", [2, 3], "void", count=2000)
    [again] = site.night(3).announced
    assert (again.id, again.state, again.news) == (alarm["id"], "open", ("rate_doubled",))
    assert "outage in May" in site.label(history=True).summary()


def test_a_mistake_is_refused_and_changes_nothing(site):
    [path] = site.record("bay", 0, "void")
    site.night()
    before = site.commit()
    for arguments, options, message in [
        ([[path, "nowhere.PD"], "void"], {}, "nowhere.PD is not a stored recording"),
        (["", "void"], {}, "not a stored recording"),
        ([path, "viod"], {}, "Did you mean 'void'"),
        ([path, "none+void"], {}, "together with none"),
        ([path, " "], {}, "labels are empty"),
        ([path], {}, "Give one of"),
        ([[], "void"], {}, "Name the recordings"),
        ([path], {"withdraw": True}, "None of those"),
        ([], {"acknowledge": "0123"}, "No open alarm"),
    ]:
        with pytest.raises(PrpdError, match=message):
            site.label(*arguments, **options)
    assert site.commit() == before
    assert site.label(path, "voids", new_class=True).entries[0].labels == "voids"


def test_status_counts_files_and_suggests_what_to_label_without_writing(site):
    [healthy] = site.record("healthy", 0)
    [odd] = site.record("odd", 0, status="unknown")
    [alarmed] = site.record("alarmed", 0, "void")
    [cut] = site.record("cut", 0)
    (site.archive / cut).write_bytes(b"12345")
    (site.archive / "photo.jpg").write_bytes(b"")
    for suffix in (".PD", ".PH"):
        content = (site.archive / healthy).with_suffix(suffix).read_bytes()
        (site.archive / f"spare{suffix}").write_bytes(content)
    site.ingest()
    assert site.status().undiagnosed == 3

    site.score()
    before, status = site.commit(), site.status()
    assert site.commit() == before
    assert (status.recordings, status.copies, status.unrecognised) == (3, 1, 1)
    assert [file.path for file in status.rejected] == [cut]
    assert status.rejected[0].message in status.summary()
    assert [one.path for one in status.worth_labelling] == [odd, alarmed]

    site.label(odd, "void")
    assert [one.path for one in site.status().worth_labelling] == [alarmed]
    assert site.label("spare.PD", "none").entries[0].subject == healthy
