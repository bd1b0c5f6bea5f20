import json
from datetime import timedelta
from pathlib import Path

import pandas
import pytest
from typer.testing import CliRunner

import prpd_batch
from prpd_batch import PrpdError
from prpd_batch.cli import app
from prpd_batch.model.training_set import choose_training_set
from prpd_batch.store.repository import Store
from tests.alarms.site import TODAY, brief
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
    site.label(path, "corona", new_class=True, by="first shift")
    site.label(0, "void", new_class=True, note="opened the joint")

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
        ([path, "delamination"], {}, "add --new-class"),
        ([], {"repaired": "bya"}, "Did you mean 'bay'"),
        ([], {"repaired": "bay", "channel": "L9"}, "no channel 'L9'"),
        ([], {"repaired": "bay", "on": "2199-01-01"}, "in the future"),
        ([], {"repaired": "bay", "on": "03/04/2026"}, "ambiguous"),
        ([], {"repaired": "bay", "withdraw": True}, "No repair"),
        ([path, "void"], {"on": "2026-04-03"}, "go with --repaired"),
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
    assert "photo.jpg" in status.summary()
    prpd_batch.export("files", "files.csv", store=site.store)
    listed = pandas.read_csv("files.csv").set_index("path").state.to_dict()
    assert listed == {cut: "rejected", "photo.jpg": "unrecognised", "spare.PD": "copy"}
    assert [one.path for one in status.worth_labelling] == [odd, alarmed]

    site.label(odd, "void")
    assert [one.path for one in site.status().worth_labelling] == [alarmed]
    assert site.label("spare.PD", "none").entries[0].subject == healthy


def test_an_acknowledgement_can_be_withdrawn(site):
    site.record("bay", [-1, 0], "void")
    site.night()
    [alarm] = site.report().new_alarms
    with pytest.raises(PrpdError, match="No acknowledged alarm"):
        site.label(acknowledge=alarm.id, withdraw=True)
    site.label(acknowledge=alarm.id)
    command(site, "label", "--ack", alarm.id, "--withdraw")
    again = site.report()
    assert ([a.id for a in again.open_alarms], again.new_alarms) == ([alarm.id], [])


def test_a_repair_closes_alarms_at_once_and_restarts_the_baseline(site):
    site.record("bay", range(-20, -10), "void", typical=1e-11)
    site.record("bay", range(-20, -10), "corona_air", channel=2)
    site.record("other", range(-20, 1), "void")
    site.night(-10)
    site.report()
    on = f"{TODAY - timedelta(9):%d.%m.%Y}"
    command(site, "label", "--repaired", "bay", "--channel", "1.1.1", "--on", on)
    assert brief(site.report().closed_alarms) == [("bay", "void")]
    assert ("bay", "corona_air") in site.open_alarms()

    site.record("bay", range(-8, 1), "void", typical=1e-10)
    site.manifest("path,asset\nbay,renamed\n")
    [again] = (alarm for alarm in site.night().announced if alarm.source == "void")
    assert (again.asset, again.rules) == ("renamed", ("new_source", "persistent"))
    assert "after the repair" in again.reason

    site.label(repaired="renamed")
    assert site.open_alarms() == [("other", "void")]
    assert 'data-standing="repaired" data-risk' in Path(site.report().page).read_text("utf-8")
    site.label(repaired="renamed", withdraw=True)
    undone = site.report()
    assert again.id in [alarm.id for alarm in undone.new_alarms]
    assert "withdrew the repair of renamed, 1.1.2" in site.label(history=True).summary()


def test_what_outlasts_a_repair_is_news_though_it_was_acknowledged(site):
    site.record("bay", range(-8, 1), "void")
    site.night()
    [alarm] = site.report().new_alarms
    site.label(acknowledge=alarm.id)
    site.label(repaired="bay", on=(TODAY - timedelta(3)).date())
    told = site.report()
    assert [a.id for a in told.closed_alarms] == [alarm.id]
    assert [(a.source, a.first_seen) for a in told.new_alarms] == [("void", TODAY - timedelta(3))]


def test_an_alarm_whose_label_is_withdrawn_is_not_both_new_and_closed(site):
    site.record("bay", [-1, 0], "void")
    [alarm] = site.night().announced
    site.label("bay", "none")
    site.update()
    site.label("bay", withdraw=True)
    told = site.report()
    assert ([a.id for a in told.new_alarms], told.closed_alarms) == ([alarm.id], [])
