"""Whatever is kept to save time gives the answers of a store that keeps nothing."""

import shutil
import tarfile
from dataclasses import replace
from datetime import timedelta
from itertools import pairwise
from pathlib import Path

import msgspec
import numpy as np
import pytest

import prpd_batch
from prpd_batch.alarms.assessment import assess
from prpd_batch.alarms.history import DAY_NS, VERDICTS, History, Memory, follow, remember
from prpd_batch.alarms.settings import AlarmSettings, Quorum
from prpd_batch.alarms.tables import EVIDENCE, SEPARATED
from prpd_batch.labels import settle
from prpd_batch.model.accuracy import measure_accuracy, record_accuracy
from prpd_batch.model.setups import check_setups
from prpd_batch.store import summaries, table
from prpd_batch.store.models import current_model
from prpd_batch.store.recordings import RECORDINGS, census, read_recordings
from prpd_batch.store.repository import BRANCH, Store
from prpd_batch.store.snapshot import Snapshot
from tests.alarms.site import TODAY

SAID = [("", None), ("void", None), ("void", None), ("void+corona_air", None), ("", "no_signal")]
SAID += [("", "unknown"), ("void", "unknown:unchecked_setup")]


def random_history(rng, count):
    def spells(share):
        return rng.random(count) < rng.choice([0, 0.1, share], 8).repeat(-(-count // 8))[:count]

    shares = rng.dirichlet(np.full(len(VERDICTS), 0.3)) * rng.random()
    shares[VERDICTS.index("pd")] += 1 - shares.sum()
    return History(
        channel="1",
        unit="C",
        setup="",
        recordings=np.arange(count),
        time_ns=(rng.choice([0, 0.1, 1, 40], count, p=[0.1, 0.4, 0.49, 0.01]) * DAY_NS)
        .astype(np.int64)
        .cumsum(),
        dated=rng.random(count) >= rng.choice([0, 0, 0.1]),
        verdict=rng.choice(len(VERDICTS), count, p=shares).astype(np.uint8),
        named={"corona_air": spells(0.4), "void": spells(0.95)},
        certain=spells(0.2),
        clipped=spells(0.6),
    )


def part(history, start, stop):
    cut = {n: v[start:stop] for n, v in vars(history).items() if isinstance(v, np.ndarray)}
    named = {source: at[start:stop] for source, at in history.named.items()}
    return replace(history, named=named, **cut)


@pytest.mark.parametrize("quorum", [Quorum(2, 4), Quorum(7, 30)])
def test_a_channel_is_remembered_alike_however_its_recordings_arrive(quorum):
    rng, settings = np.random.default_rng(0), AlarmSettings(confirm=quorum)
    for count in rng.integers(1, 600, 60):
        history, whole, pieced = random_history(rng, count), Memory("1", None), Memory("1", None)
        remember(whole, history, settings)
        for start, stop in pairwise(np.unique([0, *rng.integers(0, count, 12), count])):
            remember(pieced, part(history, start, stop), settings)
            pieced = msgspec.json.decode(msgspec.json.encode(pieced), type=Memory)
        assert follow(pieced, settings) == follow(whole, settings)
        assert all(len(watch.sightings) < 160 for watch in pieced.sources.values())


def answers(snapshot, model, now):
    found = assess(snapshot, AlarmSettings(), None, now)
    return {
        "assets": list(found.read_assets(found.outlines).values()),
        "outlines": sorted(found.outlines.values(), key=lambda one: one.name),
        "alarms": sorted(found.alarms.values(), key=lambda one: (one.id, one.state)),
        "census": census(snapshot).to_dict(),
        "setups": check_setups(snapshot, model),
        "accuracy": msgspec.json.encode(measure_accuracy(snapshot, model)),
        "labels": read_recordings(snapshot, ["labels", "label_source", "group", "split"]).to_dict(),
    }


def with_nothing_kept(store):
    """A draft that is never committed."""
    snapshot = Snapshot(store.repository.writable_session(BRANCH))
    for path in (table.DERIVED, EVIDENCE.path, SEPARATED.path):
        snapshot.put(path, {}, {})
    snapshot.set_attrs(RECORDINGS.path, {"linked_groups": None})
    summaries._at_hand.clear()
    settle(snapshot, range(RECORDINGS.length(snapshot)))
    return snapshot


class Events:
    """What can happen to a site, at random."""

    def __init__(self, site, rng):
        self.site, self.rng, self.day = site, rng, -300

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def stored(self):
        return self.pick(read_recordings(Store(self.site.store).read(), ["path"])["path"].tolist())

    def record(self, days):
        for day in days:
            for asset, channel in (("bay1", 1), ("bay1", 2), ("bay2", 1)):
                typical = 3e-11 * 1.1 ** (day + 300) ** 0.8
                self.site.record(asset, day, *self.pick(SAID), channel=channel, typical=typical)
        self.site.ingest()

    def nights(self):
        self.record(range(self.day + 1, self.day + 3))
        self.day += 2

    def late_files(self):
        self.record([self.day - self.rng.random() * 5])

    def silence(self):
        self.day += 40

    def label(self):
        self.site.label(self.stored(), self.pick(["void", "none", "particle_sf6"]))

    def remove(self):
        prpd_batch.remove(self.stored(), store=self.site.store)

    def promote(self):
        self.site.promote(f"joint-{self.day}-{self.rng.integers(1000)}")

    def repair(self):
        self.site.label(repaired="bay1", on=TODAY + timedelta(self.day - 1))

    def copy(self):
        path = self.site.archive / self.stored()
        (folder := self.site.archive / "spare").mkdir(exist_ok=True)
        for suffix in (".PD", ".PH"):
            shutil.copy(path.with_suffix(suffix), folder)
        self.site.verdicts[f"spare/{path.name}"] = ("", "no_pd")
        self.site.manifest("path,group,label\nspare,a,void\nbay1,b,\nbay2,c,\n")
        self.site.ingest()

    def manifest(self):
        label, asset = self.pick(["void", "none"]), self.pick(["bay2", "bay3"])
        self.site.manifest(f"path,label,asset,group\nbay2,{label},{asset},{asset}\nbay1,,,\n")
        self.site.ingest()

    def move(self):
        self.site.archive = self.site.archive.rename(f"{self.site.archive}2")
        self.site.ingest()


def check_increments(site, seed):
    rng = np.random.default_rng(seed)
    events = Events(site, rng)
    events.nights()
    site.score()
    names = "nights nights late_files silence label remove promote repair copy manifest move nights"
    for name in rng.permutation(names.split()):
        getattr(events, name)()
        if rng.random() < 0.8:
            site.score()
        store, now = Store(site.store), TODAY + timedelta(events.day, hours=1)
        kept = answers(store.read(), site.model, now)
        assert kept == answers(with_nothing_kept(store), site.model, now), name
        if rng.random() < 0.8:
            site.update(events.day)
            record_accuracy(store, [site.model])


def test_every_answer_is_that_of_a_store_which_keeps_nothing(site, monkeypatch):
    monkeypatch.setattr(table, "CHUNK_ROWS", 16)
    check_increments(site, seed=0)


def test_a_released_store_gives_the_same_answers_before_and_after_they_are_kept(tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "store/released/format-1.tar.xz") as bundle:
        bundle.extractall(tmp_path, filter="data")
    store = Store("prpd-store")
    model = current_model(store.read())
    before = answers(store.read(), model, TODAY)
    prpd_batch.update_alarms(now=TODAY)
    record_accuracy(store, [model])
    summaries._at_hand.clear()
    assert answers(store.read(), model, TODAY) | {"alarms": []} == before | {"alarms": []}
    assert answers(store.read(), model, TODAY) == answers(with_nothing_kept(store), model, TODAY)
