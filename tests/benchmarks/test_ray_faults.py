"""Checks of Ray that are too slow for the suite. Run them by giving pytest this file's path."""

# ruff: noqa: F811
import subprocess
import sys

import pytest

from tests.training.labelled import cards, labelled_store
from tests.training.test_ray import BRIEF, cluster, network, refusal  # noqa: F401

SILENT = """
import socket
server = socket.create_server(("127.0.0.1", 6379))
print(flush=True)
input()
"""
# A pool smaller than the training set, so that workers read the store.
STREAM = """
from prpd_batch.model.training_set import Data, TrainingSet
TrainingSet.read = lambda chosen: Data.read(chosen.training, chosen.validation, pool_patterns=6)
"""
UNMOUNT = """
import os
fit_on_ray = train.fit_on_ray
train.fit_on_ray = lambda *arguments: (os.rename("store", "gone"), fit_on_ray(*arguments))
"""


def test_workers_stream_from_the_store(network, tmp_path):
    store = labelled_store(tmp_path)
    job = network.train(store, *BRIEF, prelude=STREAM)
    log = job.communicate(timeout=300)[1]

    assert job.returncode == 0, log
    assert len(cards(store)) == 1


def test_a_worker_that_cannot_see_the_store_says_so(network, tmp_path):
    log = refusal(network, labelled_store(tmp_path), *BRIEF, prelude=STREAM + UNMOUNT)

    assert "cannot read the training data" in log


def test_a_port_that_never_answers_is_given_up(cluster, tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with cluster.network.start([sys.executable, "-c", SILENT], **pipes) as server:
        server.stdout.readline()
        store = labelled_store(tmp_path)
        log = refusal(cluster.network, store, "--address", "127.0.0.1:6379", env=cluster.env)

    assert "Cannot join the Ray cluster" in log


@pytest.mark.parametrize("token", [{"RAY_AUTH_TOKEN": "b" * 64}, {"RAY_AUTH_MODE": "disabled"}])
def test_a_wrong_or_missing_token_is_refused(cluster, tmp_path, token):
    head, store = cluster.add_node(cpus=1), labelled_store(tmp_path)
    log = refusal(cluster.network, store, "--address", head, env=cluster.env | token)

    assert "Cannot join the Ray cluster" in log
    assert "token" in log


def test_far_more_workers_than_cores_are_refused(network, tmp_path):
    log = refusal(network, labelled_store(tmp_path), "--workers", "1000")

    assert "1000 workers" in log
