"""The `reports/<model id>` groups: accuracy tables as labelled arrays. Rates are fractions."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict
from typing import Any

import msgspec
import numpy as np
import xxhash

from prpd_batch.pd.accuracy import Accuracy, Subset
from prpd_batch.pd.metrics import CALIBRATION_BINS, Share, set_order
from prpd_batch.pd.units import format_magnitude
from prpd_batch.store.snapshot import Snapshot, Variable

type Cell = tuple[str, dict[str, Any], float]  # variable, coordinates, value


def write_reports(snapshot: Snapshot, accuracies: Iterable[Accuracy]) -> None:
    for accuracy in accuracies:
        path = f"reports/{accuracy.model}"
        digest = xxhash.xxh3_64_hexdigest(msgspec.json.encode(accuracy))
        if snapshot.attrs(path).get("digest") == digest:
            continue
        attrs = {"model": accuracy.model, "fitted_on": accuracy.fitted_on, "digest": digest}
        snapshot.put(path, _variables(accuracy), attrs | {"coverage": asdict(accuracy.coverage)})


def _variables(accuracy: Accuracy) -> dict[str, Variable]:
    """Each subset's cells in arrays that all subsets share; NaN where one has no such row."""
    subsets = list(accuracy.subsets.values())
    if not subsets:
        return {}
    label_sets = {row.labels for subset in subsets for row in subset.metrics.sets}
    scales = sorted({(row.unit, row.charge_scale) for subset in subsets for row in subset.by_scale})
    axes: dict[str, list[Any]] = {
        "subset": list(accuracy.subsets),
        "sources": ["single", "mixtures"],
        "label_set": sorted(label_sets, key=set_order),
        "class": subsets[0].metrics.classes,
        "scale": scales,
        "probability_bin": list(range(CALIBRATION_BINS)),
    }
    variables: dict[str, Variable] = {}
    for subset_name, subset in accuracy.subsets.items():
        for name, where, value in _cells(subset):
            at = {"subset": subset_name} | where
            if name not in variables:
                empty = 0 if isinstance(value, int) else np.nan
                variables[name] = (tuple(at), np.full([len(axes[dim]) for dim in at], empty))
            variables[name][1][tuple(axes[dim].index(key) for dim, key in at.items())] = value

    axes["scale"] = [format_magnitude(scale, unit) for unit, scale in scales]
    axes["probability_bin"] = [(n + 0.5) / CALIBRATION_BINS for n in range(CALIBRATION_BINS)]
    variables["origin"] = (("subset",), np.array([subset.origin for subset in subsets]))
    return variables | {dim: ((dim,), np.array(keys)) for dim, keys in axes.items()}


def _cells(subset: Subset) -> Iterator[Cell]:
    metrics, calibration = subset.metrics, subset.calibration
    yield "recordings", {}, subset.recordings
    yield "groups", {}, subset.groups
    yield "pcr", {}, metrics.pcr
    yield "pcp", {}, metrics.pcp
    yield "expected_calibration_error", {}, calibration.expected_error
    yield from _share("defects_called_no_pd", {}, subset.defects_called_no_pd)
    where: dict[str, Any]
    for sources in ("single", "mixtures"):
        where, summary = {"sources": sources}, getattr(metrics, sources)
        yield from _share("exact_set_accuracy", where, summary.exact)
        yield "classification_accuracy", where, summary.classification_accuracy
        yield "false_negative_rate", where, summary.false_negative_rate
        yield "constant_exact_set_accuracy", where, summary.constant_exact
        yield "constant_classification_accuracy", where, summary.constant_classification_accuracy
        for scale in subset.by_scale:
            at_scale = {"scale": (scale.unit, scale.charge_scale)} | where
            yield from _share("exact_by_scale", at_scale, getattr(scale, sources))
    for row in metrics.sets:
        where = {"label_set": row.labels}
        yield from _share("exact_by_set", where, row.exact)
        yield "classification_accuracy_by_set", where, row.classification_accuracy
        yield "false_negative_rate_by_set", where, row.false_negative_rate
        for name, count in zip(metrics.classes, row.named, strict=True):
            yield "confusion", where | {"class": name}, count
    for n, name in enumerate(metrics.classes):
        yield "recall", {"class": name}, metrics.recall[n]
        yield "precision", {"class": name}, metrics.precision[n]
    for n in range(CALIBRATION_BINS):
        for name in ("count", "probability", "observed"):
            yield f"calibration_{name}", {"probability_bin": n}, getattr(calibration, name)[n]


def _share(name: str, where: dict[str, Any], share: Share) -> Iterator[Cell]:
    yield name, where, share.value
    for part in ("count", "low", "high"):
        yield f"{name}_{part}", where, getattr(share, part)
