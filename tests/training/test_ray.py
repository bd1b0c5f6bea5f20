import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

import prpd_batch
from prpd_batch.learn.superposed.model import Superposed
from tests.faults import wait_until
from tests.training.labelled import assert_same_models, cards, labelled_store
from tests.training.network import Cluster, alive, cluster_environment, named, private_network

BRIEF = ("--model", "superposed", "--model", "baseline", "--effort", "0.006")
TWO = (*BRIEF, "--workers", "2")
# So that even these few steps are shared.
SHARE = """
from prpd_batch.learn import sharing
sharing.LEAST_STEPS = 1
"""
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}
SILENT = """
import socket
server = socket.create_server(("127.0.0.1", 0))
print(server.getsockname()[1], flush=True)
input()
"""
# A pool smaller than the training set, so that workers read the store.
STREAM = """
from prpd_batch.model.training_set import Data, TrainingSet
TrainingSet.read = lambda chosen: Data.read(chosen.training, chosen.validation, pool_patterns=6)
"""
UNMOUNT = """
import os
fit = training.Workers.fit
def unmount_and_fit(workers, tasks, data, listener):
    data = list(data)
    os.rename("lost", "gone")
    fit(workers, tasks, data, listener)
training.Workers.fit = unmount_and_fit
"""


@pytest.fixture
def network():
    with private_network() as network:
        yield network


@pytest.fixture(scope="module")
def cluster():
    """Two nodes of one core. Starting them takes longer than most tests do, so it is shared."""
    # Not tmp_path, which is too long for Ray's sockets.
    with (
        private_network() as network,
        tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as home,
    ):
        cluster = Cluster(network, Path(home))
        try:
            cluster.add_node(cpus=1)
            cluster.add_node(cpus=1)
            yield cluster
        finally:
            cluster.stop()


@pytest.fixture(scope="module")
def embedded(tmp_path_factory):
    """A watched two-worker run, in which a worker is killed after the first checkpoint."""
    store = labelled_store(tmp_path_factory.mktemp("embedded"))
    with private_network() as network:
        job = network.train(store, *TWO, prelude=SHARE, cwd=store.parent, env=os.environ | NO_GPU)
        wait_until(lambda: list(store.glob("checkpoints/*/*/state")) or job.poll() is not None, 300)
        assert job.poll() is None, job.stderr.read()
        family, listening = job.children(recursive=True), network.pid and network.listening()
        named(job, "ray::RayTrainWo")[-1].kill()
        log = job.communicate(timeout=300)[1]
        attempts = network.pid and network.attempts_to_leave()
    assert job.returncode == 0, log
    return SimpleNamespace(
        store=store, log=log, left=alive(family), listening=listening, attempts=attempts
    )


def test_training_carries_on_from_its_checkpoint_when_a_worker_is_killed(embedded):
    card, _ = cards(embedded.store).values()

    assert "from its checkpoint" in embedded.log
    losses = card["curves"][0]["training_loss"]
    assert losses[-1] < losses[0]
    assert not embedded.left


def test_whole_fits_are_those_of_one_process_and_the_cards_say_what_ran(embedded, tmp_path):
    store = labelled_store(tmp_path)
    prpd_batch.train("baseline", effort=float(BRIEF[-1]), store=store)
    (alone,), (shared, spread) = cards(store).values(), cards(embedded.store).values()

    assert (alone["workers"], spread["workers"], shared["workers"]) == (1, 2, 2)
    assert spread["id"] != alone["id"]
    assert spread["recipe"] == alone["recipe"]
    # The same number of threads rounds alike.
    assert (
        spread["curves"] == alone["curves"]
        or torch.cuda.is_available()
        or torch.get_num_threads() > 1
    )
    assert shared["recipe"]["sharing_workers"] == 2
    assert shared["recipe"]["batch"] == 2 * Superposed.recipe(1).batch


def test_nothing_listens_beyond_loopback_or_tries_another_host(embedded):
    if embedded.listening is None:
        pytest.skip("needs a network namespace")

    assert embedded.listening
    assert all(address.is_loopback for address in embedded.listening)
    assert embedded.attempts == 0


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_job_leaves_no_process_and_no_scratch(network, tmp_path, stop):
    job = network.train(labelled_store(tmp_path), *TWO, env=os.environ | NO_GPU)
    (mailbox,) = wait_until(lambda: named(job, "ray::Mailbox"))
    family, scratch = job.children(recursive=True), named(job, "raylet")[0].environ()["HOME"]
    assert mailbox in family

    job.send_signal(stop)
    log = job.communicate(timeout=120)[1]

    if stop == signal.SIGINT:
        assert "Interrupted" in log
        assert not alive(family)
    wait_until(lambda: not alive(family), timeout_s=30)
    assert not Path(scratch).exists()


def refusal(job):
    log = job.communicate(timeout=120)[1]
    assert job.returncode in (1, 2)
    assert "Traceback" not in log
    return log


def test_a_cluster_gives_the_embedded_result(embedded, cluster, tmp_path):
    store, nodes = labelled_store(tmp_path), named(cluster.host, "raylet")
    job = cluster.train(store, *BRIEF, prelude=SHARE)  # it finds the two workers by itself
    wait_until(lambda: all(named(node, "ray::RayTrainWo") for node in nodes) or job.poll())
    log = job.communicate(timeout=300)[1]

    assert job.returncode == 0, log
    # Equal to the last bit where both runs give a worker one thread.
    assert_same_models(store, embedded.store, tolerance=0 if os.cpu_count() < 4 else 0.1)
    assert cluster.network.attempts_to_leave() == 0


def test_what_would_hang_is_refused(cluster, tmp_path):
    """Side by side, since some of these only wait."""
    store, lost = labelled_store(tmp_path / "kept"), labelled_store(tmp_path / "lost")
    one = ("--model", "superposed", "--effort", "0.0002", "--workers", "1")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with cluster.network.start([sys.executable, "-c", SILENT], **pipes) as server:
        silent = f"127.0.0.1:{int(server.stdout.readline())}"
        refused = [
            (cluster.train(store, address=silent), f"Cannot join the Ray cluster at {silent}"),
            (cluster.train(store, address="127.0.0.1:1"), "Cannot join the Ray cluster at"),
            (cluster.train(store, RAY_AUTH_TOKEN="b" * 64), "any token"),
            (cluster.train(store, RAY_AUTH_MODE="disabled"), "any token"),
            (cluster.train(store, "--workers", "1000"), "1000 workers"),
        ]
        for job, message in refused[1:]:
            assert message in refusal(job)
        unmounted = cluster.train(lost, *one, prelude=STREAM + UNMOUNT)
        assert "cannot read the training data" in refusal(unmounted)
        assert refused[0][1] in refusal(refused[0][0])


def test_the_slurm_script_trains_folds_that_stream_from_the_store(network, tmp_path):
    store = labelled_store(tmp_path)
    arguments = ("--model", "superposed", "--effort", "0.0002", "--folds", "2", "--store", "store")
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as home:
        env = cluster_environment(Path(home)) | NO_GPU
        job = network.sbatch("train.sbatch", tmp_path, env, STREAM, arguments)
        log = job.communicate(timeout=300)[0]

    assert job.returncode == 0, log
    assert "12 measured recordings in 3 groups and 2 folds" in log
    assert len(cards(store)) == 1
    assert network.attempts_to_leave() == 0


def test_too_few_gpus_or_a_node_of_another_version_is_refused(cluster, tmp_path):
    """The last test, since it spoils the cluster."""
    store = labelled_store(tmp_path)
    cluster.add_node(cpus=0, gpus=1)
    assert "need a GPU each, but Ray has 1" in refusal(cluster.train(store, *TWO))

    (tmp_path / "old").mkdir()
    (tmp_path / "old" / "prpd_batch.py").write_text('__version__ = "0.0.1"')
    cluster.add_node(cpus=1, PYTHONPATH=str(tmp_path / "old"))
    assert "has prpd-batch 0.0.1" in refusal(cluster.train(store, *BRIEF))
