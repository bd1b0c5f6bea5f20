"""Running `superposed` on a CPU without torch, whose import takes longer than a night's scoring.

The package holds a graph of each stage for each usual design. They hold no weights and fit any
number of classes, so no graph ever comes from a store or a model file.
"""

import os
import sys
import threading
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any
from zipfile import ZipFile

import msgspec
import numpy as np
import xxhash
from numpy.typing import NDArray

from prpd_batch.learn.kinds import Design, SuperposedDesign
from prpd_batch.learn.superposed.inference import Arrays, View
from prpd_batch.learn.superposed.terms import set_terms

GRAPHS_FILE = Path(__file__).with_name("graphs.zip")
TERMS = "network.sets.terms"
_GPU_DEVICES = ("nvidiactl", "kfd", "dxg")

type Layout = dict[str, tuple[str, tuple[int, ...]]]  # the type and the shape of each weight


def onnx_runtime() -> ModuleType:
    """The only way to import it: otherwise it reports its use to its maker."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()  # in case the caller has imported it already
    found: ModuleType = onnxruntime
    return found


def graph_name(design: SuperposedDesign, stage: str, suffix: str = "onnx") -> str:
    """What bears only on fitting, or on what is done with the answers, is left out."""
    plain = msgspec.structs.replace(design, from_starter=False, any_origin_share=0.0)
    return f"{xxhash.xxh32_hexdigest(msgspec.json.encode(plain))}/{stage}.{suffix}"


def runs_as_graphs(design: Design) -> bool:
    """Else in torch: on a GPU, or if it is of another kind or an unusual design."""
    if not isinstance(design, SuperposedDesign) or _has_gpu():
        return False
    with ZipFile(GRAPHS_FILE) as graphs:
        return graph_name(design, "predict") in graphs.namelist()


def weights_layout(design: SuperposedDesign, classes: int) -> Layout:
    """What torch would say of a model of a usual design."""
    with ZipFile(GRAPHS_FILE) as graphs:
        sizes = msgspec.json.decode(graphs.read(graph_name(design, "weights", "json")))
    return {
        name: (dtype, tuple(fixed + each * classes for fixed, each in axes))
        for name, (dtype, axes) in sizes.items()
    }


def layout_of(weights: Mapping[str, Any]) -> Layout:
    """Of arrays or of tensors."""
    return {n: (str(w.dtype).removeprefix("torch."), tuple(w.shape)) for n, w in weights.items()}


class GraphRuntime:
    """Each batch runs on one core, so the number of cores does not change an answer."""

    batch = 16  # what a core's cache holds

    def __init__(
        self, sources: int, design: SuperposedDesign, weights: Mapping[str, NDArray[Any]]
    ) -> None:
        self._design = design
        self._weights = {name: np.array(values, order="C") for name, values in weights.items()}
        self._weights[TERMS] = set_terms(sources, design)
        self._sessions: dict[str, tuple[Any, dict[str, NDArray[Any]], list[str]]] = {}
        self._opening = threading.Lock()

    def run(self, stage: str, view: View) -> Arrays:
        if view.floor.size == 1:  # a lone row takes other kernels, which round differently
            twice = View._make(values.repeat(2, axis=1) for values in view)
            return [values[:1] for values in self.run(stage, twice)]
        with self._opening:
            if stage not in self._sessions:
                self._sessions[stage] = self._open(stage)
        session, weights, read = self._sessions[stage]
        found: Arrays = session.run(None, weights | {name: getattr(view, name) for name in read})
        return found

    def map[A, B](self, function: Callable[[A], B], batches: Iterable[A]) -> Iterable[B]:
        with ThreadPoolExecutor(_cores()) as threads:
            return list(threads.map(function, batches))

    def _open(self, stage: str) -> tuple[Any, dict[str, NDArray[Any]], list[str]]:
        """The session, the weights that are its inputs, and the fields of a view that are."""
        runtime = onnx_runtime()
        with ZipFile(GRAPHS_FILE) as graphs:
            name = graph_name(self._design, stage)
            graph, fixed = graphs.read(name), graphs.getinfo(name).comment.decode().split()
        options = runtime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        # Those whose shapes do not follow the classes are constants, which it folds and packs.
        values = [runtime.OrtValue.ortvalue_from_numpy(self._weights[name]) for name in fixed]
        options.add_external_initializers(fixed, values)
        session = runtime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        names = [one.name for one in session.get_inputs()]
        weights = {name: self._weights[name] for name in names if name not in View._fields}
        return session, weights, [name for name in names if name in View._fields]


@cache
def _has_gpu() -> bool:
    """Torch is asked only where a driver shows: NVIDIA's, AMD's, or that of Windows for Linux."""
    if sys.platform == "linux" and not any(Path("/dev", name).exists() for name in _GPU_DEVICES):
        return False
    from prpd_batch.learn.hardware import best_device

    return best_device().type != "cpu"


def _cores() -> int:
    """As torch counts them."""
    if (asked := os.environ.get("OMP_NUM_THREADS", "")).isdecimal() and int(asked):
        return int(asked)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
