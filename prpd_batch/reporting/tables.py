"""Accuracy as plain-text tables, with several models side by side."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence

from prpd_batch.pd.accuracy import SUBSETS, Accuracy, CrossValidation, FoldScores, Subset
from prpd_batch.pd.metrics import Share, set_order
from prpd_batch.pd.units import format_magnitude

type Column = Mapping[str, str]  # one model's cells, by the title of their row


def comparison(accuracies: Sequence[Accuracy]) -> str:
    """Coverage, and the main figures on each subset."""
    return "\n\n".join(_sections(accuracies, detailed=False))


def accuracy_tables(accuracies: Sequence[Accuracy]) -> str:
    """The comparison, with the paper's tables and the breakdown by charge scale."""
    return "\n\n".join(_sections(accuracies, detailed=True))


def cross_validation_table(result: CrossValidation) -> str:
    groups = sum(map(len, result.folds))
    lines = [
        f"== cross-validation: {result.recordings:,} {result.origin} recordings in {groups:,} "
        f"groups and {len(result.folds)} folds, with no test recording ==",
        _side_by_side("", {kind: _by_fold(scores) for kind, scores in result.models.items()}),
        "In brackets: counts, and a 95% interval over the groups that hold such recordings.",
    ]
    if result.too_few_groups:
        lines.append(
            f"Too few groups: with {groups}, the intervals are too wide to rank close models. "
            "Labels from more days or assets narrow them, and more from the same ones do not."
        )
    if result.unlearnt:
        lines.append(
            f"Too few groups hold {', '.join(result.unlearnt)}: a fold had none to learn from, "
            "and its misses count."
        )
    return "\n".join(lines)


def subset_tables(subset: Subset) -> dict[str, Column]:
    """One model's tables on one subset, by title."""
    return {
        "Main figures": _headline(subset),
        "Exact set": _exact_by_set(subset),
        "Classification accuracy / false negatives": _paper_by_set(subset),
        "Recall / precision": _by_class(subset),
        "Exact set by charge scale, in patterns": _by_scale(subset),
    }


def aligned(rows: Sequence[Sequence[str]]) -> str:
    """Rows of equal length as a table: the first column to the left, the others to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip()
        for row in rows
    )


def percent(rate: float) -> str:
    return "-" if math.isnan(rate) else f"{rate:.1%}"


def format_share(share: Share) -> str:
    """`77.0% (154/200, 71-82)`: the rate, its counts and its 95% interval."""
    if not share.count:
        return "-"
    interval = f"{share.low * 100:.0f}-{share.high * 100:.0f}"
    return f"{percent(share.value)} ({share.hits}/{share.count}, {interval})"


def _sections(accuracies: Sequence[Accuracy], *, detailed: bool) -> Iterator[str]:
    if not accuracies:
        return
    coverage = accuracies[0].coverage
    yield (
        f"{coverage.recordings:,} {coverage.origin} recordings, {coverage.labelled:,} labelled.\n"
        + _side_by_side("Coverage", {a.model: _coverage(a) for a in accuracies})
    )
    if not any(accuracy.subsets for accuracy in accuracies):
        yield (
            "No accuracy can be given: no scored recording has its own label and was kept out of "
            "training.\nAdd labels in the manifest's labels column, or with `prpd-batch label`."
        )
        return
    for name, meaning in SUBSETS.items():
        subsets = {a.model: a.subsets[name] for a in accuracies if name in a.subsets}
        if subsets:
            yield f"== {name}: {meaning} ==\n" + _table("", subsets, _headline)
        if subsets and detailed:
            yield from _details(subsets)
    yield "In brackets: counts, and a 95% interval that takes recordings as independent."


def _details(subsets: Mapping[str, Subset]) -> Iterator[str]:
    yield _table("Exact set", subsets, _exact_by_set, set_order)
    yield _table("Classification accuracy / false negatives", subsets, _paper_by_set, set_order)
    yield _table("Recall / precision", subsets, _by_class)
    yield _table("Exact set by charge scale, in patterns", subsets, _by_scale)
    for model, subset in subsets.items():
        header = ["true \\ named", "n", *subset.metrics.classes]
        rows = [[s.labels, *map(str, [s.exact.count, *s.named])] for s in subset.metrics.sets]
        yield f"Hybrid confusion matrix of {model}\n" + aligned([header, *rows])


def _table(
    title: str,
    subsets: Mapping[str, Subset],
    column: Callable[[Subset], Column],
    order: Callable[[str], tuple[int, bool, str]] | None = None,
) -> str:
    return _side_by_side(title, {model: column(one) for model, one in subsets.items()}, order)


def _side_by_side(
    title: str,
    columns: Mapping[str, Column],
    order: Callable[[str], tuple[int, bool, str]] | None = None,
) -> str:
    titles = list(dict.fromkeys(row for column in columns.values() for row in column))
    if order:
        titles.sort(key=order)
    rows = [[row, *(column.get(row, "-") for column in columns.values())] for row in titles]
    return aligned([[title, *columns], *rows])


def _coverage(accuracy: Accuracy) -> Column:
    return {
        "Fitted on": f"{accuracy.fitted_on} data",
        "Scored": f"{accuracy.coverage.scored:,}",
        **{f"  {status}": f"{n:,}" for status, n in accuracy.coverage.by_status.items()},
    }


def _headline(subset: Subset) -> Column:
    metrics = subset.metrics
    cells = {"Recordings": f"{subset.recordings:,} {subset.origin}", "Groups": f"{subset.groups:,}"}
    for name, part in {"Single sources": metrics.single, "Mixtures": metrics.mixtures}.items():
        if part.exact.count:
            cells |= {
                f"{name}: exact set": format_share(part.exact),
                f"{name}: exact set, constant answer": percent(part.constant_exact),
                f"{name}: classification accuracy": percent(part.classification_accuracy),
                f"{name}: the same, constant answer": percent(
                    part.constant_classification_accuracy
                ),
                f"{name}: false negatives": percent(part.false_negative_rate),
            }
    return cells | {
        "PCR / PCP": f"{metrics.pcr:.3f} / {metrics.pcp:.3f}",
        "Defects called healthy": format_share(subset.defects_called_no_pd),
        "Expected calibration error": f"{subset.calibration.expected_error:.3f}",
    }


def _by_fold(scores: FoldScores) -> Column:
    shares = {
        "Single sources: exact set": scores.single,
        "Mixtures: exact set": scores.mixtures,
        "Defects called healthy": scores.defects_called_no_pd,
        **{f"Exact set of {labels}": share for labels, share in scores.by_labels.items()},
    }
    return {
        f"{title}, {share.groups:,} group(s)": format_share(share)
        for title, share in shares.items()
        if share.count
    }


def _exact_by_set(subset: Subset) -> Column:
    return {row.labels: format_share(row.exact) for row in subset.metrics.sets}


def _paper_by_set(subset: Subset) -> Column:
    return {
        row.labels: _pair(row.classification_accuracy, row.false_negative_rate)
        for row in subset.metrics.sets
    }


def _by_class(subset: Subset) -> Column:
    metrics = subset.metrics
    return dict(zip(metrics.classes, map(_pair, metrics.recall, metrics.precision), strict=True))


def _by_scale(subset: Subset) -> Column:
    return {
        f"{format_magnitude(row.charge_scale, row.unit)}, {name}": format_share(share)
        for row in subset.by_scale
        for name, share in (("single sources", row.single), ("mixtures", row.mixtures))
        if share.count
    }


def _pair(first: float, second: float) -> str:
    return f"{percent(first)} / {percent(second):>6}"
