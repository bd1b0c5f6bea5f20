"""If these fail after a change to the network: python -m tests.export_graphs"""

import os
import subprocess
import sys
from zipfile import ZipFile

import numpy as np
import pytest
import torch
from msgspec.structs import replace

from prpd_batch.learn.kinds import STARTER_FILE, build_model, default_design
from prpd_batch.learn.superposed.graphs import (
    GRAPHS_FILE,
    GraphRuntime,
    layout_of,
    runs_as_graphs,
    weights_layout,
)
from prpd_batch.learn.superposed.inference import Inference
from prpd_batch.model.card import Card
from prpd_batch.model.loaded import LoadedModel
from prpd_batch.pd.inputs import PREPROCESSING, Inputs
from tests.export_graphs import usual_designs
from tests.exports import pulses, write

on_a_cpu = pytest.mark.skipif(torch.cuda.is_available(), reason="a GPU runs torch")


def patterns(count):
    """Short and tall, sparse and dense, with times and without, and the first empty."""
    rng = np.random.default_rng(0)
    counts = rng.poisson(rng.lognormal(-2, 2, (count, 160, 1)), (count, 160, 64))
    for image, rows in zip(counts, rng.integers(0, 150, count), strict=True):
        image[:rows] = 0
    counts[0], zero = 0, np.zeros(count, np.int32)
    gaps = rng.poisson(0.3, (count, 40, 224)).astype(np.uint16)
    gaps[::3] = 0
    base = rng.integers(-400, -300, count, np.int32)
    return Inputs(zero, counts.astype(np.uint32), base, np.arange(count), zero, zero + 60.0, gaps)


def with_random_weights(sources, design):
    torch.manual_seed(sources)
    model = build_model("superposed", (*"abcdefghijklmnop"[:sources], "none"), design).eval()
    for name, values in model.state_dict().items():
        if values.is_floating_point():
            values += (0.03 if values.ndim > 1 else 0.2) * torch.randn_like(values).clamp(-2, 2)
        if name.endswith("usual_magnitude.running_mean"):
            values -= 35
    return model.requires_grad_(False)


def as_graphs(model):
    runtime = GraphRuntime(len(model.classes) - 1, model.design, model.weights())
    return Inference(runtime, len(model.classes))


@pytest.mark.parametrize("sources", [1, 9])
@pytest.mark.parametrize("design", usual_designs())
def test_the_shipped_graphs_compute_what_torch_does(design, sources):
    model, inputs = with_random_weights(sources, design), patterns(12)
    assert weights_layout(design, sources + 1) == layout_of(model.weights())
    low, high = 1e-4, 1e6
    for _ in range(20):  # to a limit among the distances, so that a change in them shows
        limit = (low * high) ** 0.5
        for memory in filter(None, (model.memory, model.timed_memory)):
            memory.limit.fill_(limit)
        strangers = model.inference().predict(inputs).unfamiliar.sum()
        if 4 <= strangers <= 8:
            break
        low, high = (limit, high) if strangers > 8 else (low, limit)
    assert 0 < strangers < len(inputs)
    graphs, reference = as_graphs(model), model.inference()
    np.testing.assert_allclose(graphs.embed(inputs), reference.embed(inputs), 1e-3, 1e-4)
    for some, any_origin in ((inputs, False), (inputs.take(slice(1, 2)), True)):
        ours, theirs = (one.predict(some, any_origin) for one in (graphs, reference))
        np.testing.assert_allclose(ours.probability, theirs.probability, atol=1e-4)
        np.testing.assert_array_equal(ours.named, theirs.named)
        np.testing.assert_array_equal(ours.unfamiliar, theirs.unfamiliar)
        asked = some, np.arange(len(some)), np.ones((len(some), sources), bool), any_origin
        np.testing.assert_allclose(graphs.shares(*asked), reference.shares(*asked), atol=1e-4)


def test_an_answer_is_the_same_to_the_bit_in_any_batch():
    graphs, inputs = as_graphs(with_random_weights(5, default_design("superposed"))), patterns(40)
    together = graphs.predict(inputs).probability
    for size in (1, 3):
        parts = [graphs.predict(inputs.take(slice(i, i + size))) for i in range(0, 40, size)]
        np.testing.assert_array_equal(np.vstack([part.probability for part in parts]), together)


def test_an_unusual_design_runs_in_torch():
    design = replace(default_design("superposed"), channels=(8, 8, 8))
    model, inputs = with_random_weights(2, design), patterns(3)
    about = {"id": "", "kind": "superposed", "preprocessing": PREPROCESSING, "simulated": True}
    loaded = LoadedModel(Card(classes=model.classes, design=design, **about), model.weights())
    assert not runs_as_graphs(design)
    expected = model.inference().predict(inputs).probability
    np.testing.assert_allclose(loaded.predict(inputs).probability, expected, atol=1e-2)


def test_the_graphs_hold_no_weights_and_no_paths():
    with ZipFile(GRAPHS_FILE) as graphs:
        for graph in map(graphs.read, graphs.namelist()):
            assert len(graph) < 100_000
            assert b".py" not in graph


@on_a_cpu
def test_diagnose_and_score_import_no_torch_and_the_runtime_reports_nothing(archive, tmp_path):
    file = write(archive / "one.PD", *pulses(0))
    script = (
        "import sys, prpd_batch as p; p.diagnose(sys.argv[1]);"
        "p.diagnose(sys.argv[1], model=sys.argv[2]);"
        "print(not {'pandas', 'zarr', 'icechunk'} & set(sys.modules)); p.ingest('archive');"
        "print(p.score().recordings, 'torch' in sys.modules, 'onnxruntime' in sys.modules,"
        "__import__('os').environ['ORT_DISABLE_TELEMETRY'])"
    )
    (home := tmp_path / "home").mkdir()
    plain = {k: v for k, v in os.environ.items() if not k.startswith(("ORT_", "XDG_"))}
    said = subprocess.check_output(
        [sys.executable, "-c", script, file, STARTER_FILE],
        env=plain | {"HOME": str(home)},
        text=True,
    )
    assert said.split() == ["True", "1", "False", "True", "1"]
    assert not list(home.rglob("*onnx*"))  # where it would keep its identifier
