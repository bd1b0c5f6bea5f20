"""Faults of the site, from the files on disk to the exported status."""

from dataclasses import replace

import numpy as np
import pandas

import prpd_batch
from prpd_batch.simulator.exports import write_export, write_manifest
from prpd_batch.simulator.instrument import draw_instrument, record
from prpd_batch.simulator.specimens import draw_specimen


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
