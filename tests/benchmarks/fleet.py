"""Alarms on a simulated year of a fleet: share of defects caught, delay, and false alarms.

    python -m tests.benchmarks.fleet FOLDER [--seed 1] [--model-from STORE]

Each week, every asset is recorded, and the files go through ingest, score and the alarm rules as
a site's would. The model is fitted on `prpd-batch simulate`, whose specimens the fleet never has.
"""

import argparse
import shutil
from collections import Counter
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np

import prpd_batch
from prpd_batch.alarms.news import News
from prpd_batch.pd.metrics import share
from prpd_batch.reporting.tables import aligned, format_share
from prpd_batch.simulator.exports import export_path, write_export, write_manifest
from prpd_batch.simulator.instrument import Instrument, draw_instrument, record
from prpd_batch.simulator.specimens import Specimen, draw_specimen
from prpd_batch.store.repository import Store

WEEKS, DURATION_S, IN_TIME = 52, 10.0, 3
EFFORT = 0.15
FIRST_DAY = datetime(2026, 1, 5, 2, tzinfo=UTC)
SOURCES = {
    "sf6": ("corona_air", "floating_sf6", "particle_sf6", "point_sf6"),
    "oil": ("corona_air", "particle_oil", "point_oil"),
    "solid": ("corona_air", "surface", "void"),
}
NAMES = {"sf6": "gis-bay", "oil": "transformer", "solid": "cable"}
# Of every 20 assets. A second onset joins a source that was there all along.
FATES = ["healthy"] * 8 + ["steady"] * 2 + ["onset"] * 4 + ["second onset"] * 2
FATES += ["magnitude growth"] * 2 + ["rate growth"] * 2
RULES = {"magnitude growth": "magnitude_doubled", "rate growth": "rate_doubled"}


@dataclass(frozen=True)
class Asset:
    name: str
    medium: str
    fate: str
    instrument: Instrument
    steady: tuple[Specimen, ...]
    planted: Specimen | None
    factor: np.ndarray  # by week, of the planted source: 0 before an onset, above 1 once grown

    @property
    def due(self):
        """The week of the onset, or the first in which the growth has reached double."""
        return int(np.argmax(self.factor >= (2 if self.fate in RULES else 1)))

    def specimens(self, week):
        factor = self.factor[week]
        if not factor:
            return self.steady
        if self.fate == "rate growth":
            return (self.planted,) * int(factor)
        return (*self.steady, replace(self.planted, gain=self.planted.gain * factor))

    def record(self, week, rng):
        """Coupling, voltage and the noise's density all wander from week to week."""
        gain, noise = rng.lognormal(0, 0.1), rng.lognormal(0, 0.3)
        instrument = replace(
            self.instrument, noise_per_cycle=self.instrument.noise_per_cycle * noise
        )
        specimens = [replace(s, gain=s.gain * gain) for s in self.specimens(week)]
        return record(specimens, instrument, rng, DURATION_S, rng.uniform(0.99, 1.04))


def plan_fleet(seed, count, weeks=WEEKS):
    rng, fleet = np.random.default_rng([seed, 5]), []
    for number in range(count):
        medium, fate = str(rng.choice(list(SOURCES))), FATES[number % len(FATES)]
        first, second = (draw_specimen(s, rng) for s in rng.permutation(SOURCES[medium])[:2])
        since = np.arange(weeks) - rng.integers(weeks // 6, weeks * 3 // 4)
        factor = (since >= 0) * float("onset" in fate)
        if fate in RULES:
            factor = rng.uniform(3, 6) ** np.clip((since + 1) / rng.integers(1, 9), 0, 1)
        steady = (first,) if fate in ("steady", "second onset") else ()
        planted = second if factor.any() else None
        name = f"{NAMES[medium]}-{number + 1:03d}"
        fleet.append(Asset(name, medium, fate, draw_instrument(rng), steady, planted, factor))
    return fleet


def ingest_week(folder, fleet, week, rng, setup):
    archive, time = folder / f"week-{week + 1:02d}", FIRST_DAY + timedelta(weeks=week)
    write_manifest(archive, [{"path": a.name, "medium": a.medium, "setup": setup} for a in fleet])
    for asset in fleet:
        write_export(archive / export_path(asset.name, time), asset.record(week, rng))
    prpd_batch.ingest(archive, store=folder / "store")
    shutil.rmtree(archive)
    return time + timedelta(hours=5)


def install_model(folder, source):
    """Start the fleet's store from `source`, or from one with a new model. Returns its set-up."""
    if source is None:
        prpd_batch.simulate(folder / "laboratory")
        prpd_batch.ingest(folder / "laboratory", store=folder / "store")
        prpd_batch.train(["superposed"], effort=EFFORT, store=folder / "store")
    else:
        shutil.copytree(source, folder / "store")
    return next(one.setup for one in prpd_batch.score(store=folder / "store").setups if one.checked)


def judge(fleet, raised):
    """`raised` holds (week, asset, source, rule) for each rule that was announced."""
    delays, false = [], Counter()
    by_asset = {asset.name: [e for e in raised if e[1] == asset.name] for asset in fleet}
    for asset in fleet:
        planted, weeks = asset.planted and asset.planted.source, []
        for week, _, source, rule in by_asset[asset.name]:
            present = source in {specimen.source for specimen in asset.specimens(week)}
            grown = source == planted and rule == RULES.get(asset.fate) and asset.factor[week] > 1
            if not present or (rule in RULES.values() and not grown):
                what = "misnamed a real defect" if asset.specimens(week) else "healthy asset"
                false[f"{rule}, {'which had not' if present else what}"] += 1
            elif source == planted and rule == RULES.get(asset.fate, "new_source"):
                weeks.append(week)
        if asset.planted:
            delays.append((asset, max(min(weeks, default=np.inf) - asset.due + 1, 1)))
    return delays, false


def summarise(fleet, raised):
    delays, false = judge(fleet, raised)
    rows = [["Planted", f"caught within {IN_TIME} recordings", "ever", "median recordings"]]
    for fate in (*dict.fromkeys(asset.fate for asset, _ in delays), "all"):
        late = np.array([delay for asset, delay in delays if fate in (asset.fate, "all")])
        caught = (format_share(share(hit)) for hit in (late <= IN_TIME, np.isfinite(late)))
        rows.append([fate, *caught, f"{np.median(late):g}"])
    lines = [aligned(rows), f"False alarms an asset-year: {false.total() / len(fleet):.3f}"]
    return "\n".join([*lines, *(f"  {count} {what}" for what, count in false.most_common())])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a new folder")
    parser.add_argument("--seed", type=int, default=1, help="the defaults were tuned on 0")
    parser.add_argument("--assets", type=int, default=200)
    parser.add_argument("--model-from", help="a store of `simulate` with a model")
    options = parser.parse_args()
    folder, store = options.folder, options.folder / "store"
    folder.mkdir(parents=True)
    setup = install_model(folder, options.model_from)
    fleet, rng = plan_fleet(options.seed, options.assets), np.random.default_rng(options.seed)
    raised = []
    for week in range(WEEKS):
        morning = ingest_week(folder, fleet, week, rng, setup)
        prpd_batch.score(store=store)
        for alarm in prpd_batch.update_alarms(store=store, now=morning).announced:
            raised += [(week, alarm.asset, alarm.source, rule) for rule in alarm.news]
        # As a report would, which cannot be used here since it goes by today's date.
        Store(store).write("Report", News.of(Store(store).read(), morning).claim)
    print(f"{len(fleet)} simulated assets, {WEEKS} weekly recordings of {DURATION_S:g} s each")
    print(summarise(fleet, raised))


if __name__ == "__main__":
    main()
