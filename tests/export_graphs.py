"""Writes `graphs.zip` from the torch code. It needs the development dependencies.

usage: python -m tests.export_graphs
"""

import gc
from collections.abc import Callable
from itertools import chain
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

import msgspec
import onnx
import torch
from safetensors import safe_open
from torch import Tensor, nn

from prpd_batch.learn.kinds import STARTER_FILE, SuperposedDesign, default_design
from prpd_batch.learn.superposed.canvas import COLUMNS, SHORT_ROWS
from prpd_batch.learn.superposed.graphs import (
    GRAPHS_FILE,
    TERMS,
    graph_name,
    layout_of,
    onnx_runtime,
)
from prpd_batch.learn.superposed.inference import View
from prpd_batch.learn.superposed.model import Superposed
from prpd_batch.learn.superposed.stages import STAGES
from prpd_batch.locations import replacing
from prpd_batch.pd.inputs import GAP_BINS, GAP_COLUMNS

_COARSEST = 8  # rows of a canvas, in a row of the last layers


def usual_designs() -> list[SuperposedDesign]:
    """The starter's, that which `train` gives, and that of the models of earlier releases."""
    with safe_open(STARTER_FILE, "numpy") as file:
        starter = msgspec.json.decode(file.metadata()["card"])["design"]
    trained = msgspec.to_builtins(default_design("superposed"))
    return msgspec.convert([starter, trained, {}], list[SuperposedDesign])


class _Stage(Superposed):
    stage: str

    def forward(self, *view: Tensor) -> tuple[Tensor, ...]:
        return STAGES[self.stage](self.parts(self.network.layers), *view)


class _WithWeights(nn.Module):
    """A stage as a function of its view and its weights."""

    def __init__(self, model: _Stage, names: list[str]) -> None:
        super().__init__()
        self.call: Callable[..., Any] = lambda view, weights: torch.func.functional_call(
            model, dict(zip(names, weights, strict=True)), tuple(view)
        )

    def forward(self, view: list[Tensor], weights: list[Tensor]) -> Any:
        return self.call(view, weights)


def export(design: SuperposedDesign, stage: str) -> tuple[bytes, list[str]]:
    """The graph, and the weights that it takes as external constants."""
    model, other = (_Stage(["class"] * classes, design).eval() for classes in (7, 8))
    model.stage = stage
    weights, others = (m.state_dict() | {TERMS: m.network.sets.terms} for m in (model, other))
    free = torch.export.Dim.DYNAMIC
    by_class = {
        name: {axis: free for axis, n in enumerate(values.shape) if n != others[name].shape[axis]}
        for name, values in weights.items()
    }
    turns, n, rows = 2, 3, torch.export.Dim("rows", min=2, max=64)
    view = [
        torch.ones(turns, n, SHORT_ROWS, COLUMNS),
        torch.ones(turns, n, SHORT_ROWS // 2, GAP_COLUMNS, GAP_BINS),
        torch.ones(turns, n),
    ]
    leading = {0: free, 1: free}
    shapes = [leading | {2: _COARSEST * rows}, leading | {2: _COARSEST // 2 * rows}, leading]
    program = torch.onnx.export(
        _WithWeights(model, list(weights)).eval(),
        (view, [values.contiguous() for values in weights.values()]),
        input_names=[*View._fields, *weights],
        dynamic_shapes=(shapes, list(by_class.values())),
        verbose=False,
    )
    assert program is not None
    proto = program.model_proto
    graph = proto.graph
    used = {name for node in graph.node for name in node.input}
    fixed = [name for name in weights if name in used and not by_class[name]]
    for name in fixed:
        constant = graph.initializer.add(
            name=name, dims=weights[name].shape, data_type=onnx.TensorProto.FLOAT
        )
        constant.data_location = onnx.TensorProto.EXTERNAL
        constant.external_data.add(key="location", value="weights")
    inputs = [one for one in graph.input if one.name in used and one.name not in fixed]
    del graph.input[:], graph.value_info[:]
    graph.input.extend(inputs)
    for part in chain([graph], graph.node, graph.input, graph.output, graph.initializer):
        del part.metadata_props[:]  # stack traces, with the paths of whoever ran this
    return proto.SerializeToString(), fixed


def sizes(design: SuperposedDesign) -> bytes:
    """Each weight's type, and each of its axes as a fixed length and so much for each class."""
    seven, eight = (layout_of(Superposed(["class"] * n, design).state_dict()) for n in (7, 8))
    return msgspec.json.encode(
        {
            name: (
                dtype,
                [(8 * a - 7 * b, b - a) for a, b in zip(shape, eight[name][1], strict=True)],
            )
            for name, (dtype, shape) in seven.items()
        }
    )


def main() -> None:
    onnx_runtime()  # before the exporter can import it
    gc.set_threshold(200_000)  # the exporter makes many objects and little garbage
    with replacing(GRAPHS_FILE) as draft, ZipFile(draft, "w") as graphs:
        for design in usual_designs():
            graphs.writestr(
                ZipInfo(graph_name(design, "weights", "json")), sizes(design), ZIP_DEFLATED
            )
            for stage in STAGES:
                graph, fixed = export(design, stage)
                member = ZipInfo(graph_name(design, stage))
                member.comment = " ".join(fixed).encode()
                graphs.writestr(member, graph, ZIP_DEFLATED)


if __name__ == "__main__":
    main()
