"""Faults of the site, from the files on disk to the exported status."""

from dataclasses import replace

import numpy as np
import pandas

import prpd_batch
from prpd_batch.pd.verdict import HEALTHY_STATUSES, REASONS
from prpd_batch.simulator.exports import write_export, write_manifest
from prpd_batch.simulator.hard_cases import DEFECTS, HEALTHY
from prpd_batch.simulator.instrument import draw_instrument, record
from prpd_batch.simulator.specimens import draw_specimen
from tests.benchmarks.statuses import judged


def test_no_fault_of_the_site_passes_for_a_plain_diagnosis(trained, archive, tmp_path):
    rng = np.random.default_rng(0)
    quiet = replace(draw_instrument(rng), carrier_level=0, converter_pulses=0)
    corona = record([draw_specimen("corona_air", rng)], quiet, rng, 10)
    floating = draw_specimen("floating_sf6", rng)
    cases = {
        "healthy": record([], quiet, rng, 10),
        "converter": record([], replace(quiet, converter_pulses=6), rng, 10),
        "dead": record([], replace(quiet, noise_per_cycle=0), rng, 10),
        "unsynchronised": replace(corona, phase=corona.seconds * (corona.frequency_hz + 1.3) % 1),
        "oil": record([floating], quiet, rng, 10),
    }
    for name, recording in cases.items():
        write_export(archive / name / "a.PD", recording)
    write_manifest(archive, [{"path": "*/a.PD", "medium": "oil"}])

    prpd_batch.ingest(archive, store=trained)
    prpd_batch.score(store=trained)
    prpd_batch.export("diagnoses", tmp_path / "out.csv", store=trained)

    found = pandas.read_csv(tmp_path / "out.csv").set_index("asset").loc[list(cases)]
    assert found.status.to_dict() == {
        "healthy": "no_pd",
        "converter": "interference",
        "dead": "no_signal",
        "unsynchronised": "phase_unreliable",
        "oil": "unknown",
    }
    assert "floating_sf6" in found.labels["oil"]


def test_no_hard_case_ends_healthy_and_noise_does_whatever_the_model(archive, store):
    prpd_batch.simulate(archive, size=0.25, hard=True)
    assert not prpd_batch.ingest(archive, store=store).rejected
    prpd_batch.score(store=store)
    prpd_batch.export("diagnoses", "out.csv", store=store)

    scored = pandas.read_csv("out.csv")
    for found in (judged(store), scored.assign(labels=scored.confirmed)):
        healthy = found.status.isin(HEALTHY_STATUSES)
        assert found.asset[healthy].value_counts().to_dict() == dict.fromkeys(HEALTHY, 4)
        assert found.asset[~healthy].value_counts().to_dict() == dict.fromkeys(DEFECTS, 4)
        assert set(found.reason) <= set(REASONS)


def test_a_matrix_is_healthy_only_with_its_noise_in_the_lowest_cells(archive, store):
    rng = np.random.default_rng(0)
    archive.mkdir()
    floor = np.r_[15, 6, 2, np.zeros(61)][:, None]
    cloud = np.r_[np.full(40, 0.5), np.zeros(24)][:, None]
    for name, mean in {"noise": floor, "particle": floor + cloud, "alone": cloud}.items():
        np.savetxt(archive / f"{name}.csv", rng.poisson(mean, (64, 64)), "%d", ",")
    prpd_batch.ingest(archive, store=store)

    assert judged(store).set_index("path").status.to_dict() == {
        "alone.csv": "unknown",
        "noise.csv": "no_pd",
        "particle.csv": "unknown",
    }
