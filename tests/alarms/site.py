"""A real archive and store, with diagnoses that the test dictates in place of a model's."""

import os
from datetime import UTC, datetime, timedelta
from itertools import count

import numpy as np
import pandas

import prpd_batch
from prpd_batch.pd.metrics import as_sets
from prpd_batch.simulator.exports import export_path
from prpd_batch.store.diagnoses import diagnosis_tables, scored_rows
from prpd_batch.store.models import save_model, set_current_model
from prpd_batch.store.patterns import PATTERNS
from prpd_batch.store.recordings import read_recordings
from prpd_batch.store.repository import Store
from tests.exports import pulses, write

CLASSES = ["corona_air", "particle_sf6", "void", "none"]
TODAY = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)


class Site:
    def __init__(self, root):
        self.archive, self.store, self.out = root / "archive", root / "store", root / "pages"
        self.verdicts, self.model, self._seeds = {}, None, count()

    def record(self, asset, days, labels="", status=None, channel=1, content=None, **options):
        """Write a recording for each of `days`, counted from today. Returns their paths.

        `status` may carry its reason, as `unknown:unchecked_setup`.
        """
        paths = []
        for day in np.atleast_1d(days).tolist():
            path = str(export_path(asset, TODAY + timedelta(day), channel=channel))
            write(self.archive / path, *(content or pulses(next(self._seeds), **options)))
            self.verdicts[path] = (labels, status or ("pd" if labels else "no_pd"))
            paths.append(path)
        return paths

    def record_undated(self, asset, days, labels="", **options):
        """Recordings that only their mtimes date."""
        for day in days:
            path = f"{asset}/take {next(self._seeds):03}.PD"
            file = write(self.archive / path, *pulses(next(self._seeds), **options))
            os.utime(file, (stamp := (TODAY + timedelta(day)).timestamp(), stamp))
            self.verdicts[path] = (labels, "pd" if labels else "no_pd")

    def manifest(self, text):
        (self.archive / "manifest.csv").write_text(text, encoding="utf-8")

    def ingest(self, **options):
        return prpd_batch.ingest(self.archive, store=self.store, **options)

    def promote(self, model="joint-1", simulated=False):
        def change(snapshot):
            card = {"kind": "joint", "classes": CLASSES, "simulated": simulated}
            save_model(
                snapshot, model, card, {}, pandas.DataFrame(columns=["hash", "group", "role"])
            )
            set_current_model(snapshot, model)

        self.model = model
        Store(self.store).write("Promote", change)

    def score(self):
        def change(snapshot):
            paths = read_recordings(snapshot, ["path"])["path"]
            paths = paths.drop(scored_rows(snapshot, self.model))
            if len(paths):
                labels, verdicts = zip(*map(self.verdicts.get, paths), strict=True)
                status, _, reason = zip(*(text.partition(":") for text in verdicts), strict=True)
                chance = 0.02 + 0.9 * as_sets([text or "none" for text in labels], CLASSES)
                by_recording, by_pattern = diagnosis_tables(self.model, CLASSES)
                cells = {
                    "labels": labels,
                    "status": status,
                    "reason": reason,
                    "probability": chance,
                }
                by_recording.write(snapshot, paths.index, cells)
                by_pattern.grow(snapshot, PATTERNS.length(snapshot))

        if not self.model:
            self.promote()
        Store(self.store).write("Score", change)

    def update(self, day=0, **options):
        now = TODAY + timedelta(day, hours=1)
        return prpd_batch.update_alarms(store=self.store, now=now, **options)

    def night(self, day=0):
        self.ingest()
        self.score()
        return self.update(day)

    def report(self, **options):
        return prpd_batch.report(self.out, store=self.store, **options)

    def status(self, **options):
        return prpd_batch.status(store=self.store, **options)

    def label(self, *arguments, **options):
        return prpd_batch.label(*arguments, store=self.store, **options)

    def open_alarms(self, **options):
        return brief(self.status(**options).open_alarms)

    def commit(self):
        return Store(self.store).read().base


def brief(alarms):
    return sorted((alarm.asset, alarm.source) for alarm in alarms)
