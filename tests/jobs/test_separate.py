import numpy as np
import pandas
import pytest

import prpd_batch
from prpd_batch.errors import UsageError
from prpd_batch.jobs.separate import separate
from prpd_batch.model import batches, separation
from prpd_batch.model.separation import measure_sources
from prpd_batch.pd.shares import on_linear_axis, source_quantities
from prpd_batch.store.diagnoses import read_diagnoses
from prpd_batch.store.models import resolve_model
from prpd_batch.store.recordings import read_recordings
from prpd_batch.store.repository import Store
from tests.exports import pulses, write


@pytest.fixture(scope="module")
def scored(trained_once):
    """The shared store, which is only read here, and its diagnosed recordings."""
    snapshot = Store(str(trained_once / "store")).read()
    model_id = resolve_model(snapshot, None)
    about = read_recordings(snapshot, ["path", "pulses", "duration_s", "pattern_count"])
    return snapshot, model_id, read_diagnoses(snapshot, model_id).join(about)


def test_the_shares_of_every_cell_sum_to_one(scored, trained_once):
    store, rows = trained_once / "store", scored[2]
    row = rows[rows.labels.str.contains("+", regex=False)].pattern_count.idxmax()
    found = separate(row, store=store)
    assert found.owners == [*rows.labels[row].split("+"), "none"]
    assert len(found.patterns) == rows.pattern_count[row]
    counts = prpd_batch.open_store(store)["patterns"]["counts"]
    for pattern in found.patterns:
        assert pattern.of_counts.shape[1:] == counts[pattern.pattern].shape
        np.testing.assert_allclose(pattern.of_counts.sum(axis=0), 1, atol=1e-5)
    assert 0 < sum(part.pulses for part in found.sources) <= rows.pulses[row] + 1
    assert "simulated" in found.summary()


def test_a_recording_is_found_by_its_path(scored, trained_once):
    row, path = next(scored[2].path.items())
    for name in (path, trained_once / "archive" / path):
        assert separate(name, store=trained_once / "store").recording == row


def test_many_recordings_at_once_give_what_each_gives_alone(scored, trained_once):
    snapshot, model_id, rows = scored
    labels = rows.labels[rows.labels != ""]
    found = dict(measure_sources(snapshot, model_id, labels))
    assert {row: "+".join(p.source for p in parts) for row, parts in found.items()} == dict(labels)
    row = labels.index[-1]
    alone = separate(row, store=trained_once / "store").sources
    rates_hz = [part.rate_hz for part in found[row]]
    assert rates_hz == pytest.approx([p.pulses / rows.duration_s[row] for p in alone], rel=0.01)
    assert not list(measure_sources(snapshot, model_id, labels[:0]))


def test_what_cannot_be_separated_is_refused_with_the_way_out(scored, trained_once):
    store = trained_once / "store"
    with pytest.raises(UsageError, match="not a stored recording"):
        separate("nowhere.PD", store=store)
    unscored = read_recordings(scored[0], ["path"]).index.difference(scored[2].index)[0]
    with pytest.raises(UsageError, match="prpd-batch score"):
        separate(unscored, store=store)


def test_quantities_span_windows_whose_rows_differ():
    per_row = np.zeros((2, 160))
    per_row[0, 80], per_row[1, 72] = 100, 140  # both start at 2 ** -30
    found = source_quantities("void", per_row, np.array([-320, -312], np.int32), 120.0)
    assert (found.pulses, found.rate_hz) == (240, 2)
    assert found.magnitude == pytest.approx(2**-30, rel=0.09)
    assert found.average_current == pytest.approx(2 * 2**-30, rel=0.05)


def test_shares_land_on_the_same_magnitude_and_phase_of_the_linear_axis():
    shares = np.zeros((1, 160, 64), np.float32)
    shares[0, 144:152, 48:] = 1  # from a quarter to half of 2 ** -20, and from 270 degrees
    rows, columns = np.nonzero(on_linear_axis(shares, -320, 2.0**-20)[0])
    assert (rows.min(), rows.max(), columns.min(), columns.max()) == (100, 199, 375, 499)


def test_a_long_recording_is_taken_in_pieces_with_the_same_result(trained, archive, monkeypatch):
    write(archive / "long.PD", *pulses(0, count=5000, duration_s=300))
    prpd_batch.ingest(archive, store=trained, charge_scales=["100pC", "1nC"])
    snapshot = Store(trained).read()
    model_id, row = resolve_model(snapshot, None), read_recordings(snapshot, []).index[-1]
    labels = pandas.Series({row: "void"})
    [whole], shares = separation.separate_one(snapshot, model_id, labels)
    monkeypatch.setattr(batches, "_SEPARATED_AT_ONCE", 2)
    [(_, [pieced])] = measure_sources(snapshot, model_id, labels)
    assert (len(shares), whole.pulses) == (5, pytest.approx(whole.rate_hz * 300, rel=0.01))
    assert (pieced.rate_hz, pieced.magnitude * 1e12) == pytest.approx(
        (whole.rate_hz, whole.magnitude * 1e12), rel=1e-3
    )
    [(_, third)] = separation.window_shares(snapshot, model_id, labels, {row: 2})
    np.testing.assert_allclose(third, shares[2], atol=1e-3)
