"""A scheduler and two workers as separate processes on loopback."""

import shutil
import socket
import sys

import pytest
from distributed import LocalCluster

import prpd_batch
from prpd_batch import PrpdError
from tests.clusters import dask_cluster
from tests.exports import content, recordings, write_fleet


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with dask_cluster(tmp_path_factory.mktemp("cluster")) as client:
        yield client


def test_ingest_and_score_equal_the_embedded_run(cluster, trained, archive, tmp_path):
    other = shutil.copytree(trained, tmp_path / "other")
    write_fleet(archive, 140)
    for store, scheduler in ((trained, cluster.scheduler.address), (other, None)):
        assert prpd_batch.ingest(archive, store=store, scheduler=scheduler).added == 140
    assert content(trained) == content(other)
    for store, scheduler in ((trained, cluster.scheduler.address), (other, None)):
        assert prpd_batch.score("superposed", store=store, scheduler=scheduler).recordings > 140
    found, expected = (
        next(iter(prpd_batch.open_store(s)["diagnoses"].values())) for s in (trained, other)
    )
    assert found["status"].values.tolist() == expected["status"].values.tolist()
    assert found["probability"].values == pytest.approx(expected["probability"].values, abs=1e-3)


def test_a_worker_with_another_version_is_refused(cluster, archive, store, monkeypatch):
    monkeypatch.setattr(prpd_batch, "__version__", "9.9.9")
    with pytest.raises(PrpdError, match="same version"):
        prpd_batch.ingest(write_fleet(archive, 1), store=store, scheduler=cluster.scheduler.address)


@pytest.mark.skipif(sys.platform != "linux", reason="uses /proc for a path that differs by process")
@pytest.mark.parametrize(
    ("hidden", "message"), [("archive", "mounted"), ("store", "not see the store")]
)
def test_a_worker_that_cannot_see_a_folder_says_so(
    cluster, archive, store, monkeypatch, hidden, message
):
    places = {
        "archive": write_fleet(archive, 2),
        "store": store,
        hidden: f"/proc/self/cwd/{hidden}",
    }
    for module in ("jobs.ingest", "store.repository"):
        monkeypatch.setattr(f"prpd_batch.{module}.absolute", str)
    with pytest.raises(PrpdError, match=message):
        prpd_batch.ingest(
            places["archive"], store=places["store"], scheduler=cluster.scheduler.address
        )


def test_an_unreachable_scheduler_is_an_error(archive, store, monkeypatch):
    monkeypatch.setattr("prpd_batch.engines.dask._CONNECT_S", 1)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        with pytest.raises(PrpdError, match="Cannot reach"):
            prpd_batch.ingest(write_fleet(archive, 1), store=store, scheduler=address)
    assert not store.exists()


def test_a_cluster_that_starts_workers_only_for_tasks_does_the_work(archive, store):
    options = {"processes": False, "protocol": "tcp", "host": "127.0.0.1"}
    with LocalCluster(n_workers=0, dashboard_address=None, **options) as cluster:
        cluster.adapt(minimum=0, maximum=2, interval="100ms")
        done = prpd_batch.ingest(
            write_fleet(archive, 5), store=store, scheduler=cluster.scheduler_address
        )
    assert done.added == len(recordings(store)) == 5
