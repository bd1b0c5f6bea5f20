"""The model page: what the model can be trusted for, then accuracy, loss and calibration."""

import io
import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from prpd_batch.model.card import load_card
from prpd_batch.model.setups import check_setups
from prpd_batch.model.unchecked import HOW_TO_CHECK
from prpd_batch.pd.accuracy import SUBSETS, Accuracy
from prpd_batch.pd.metrics import Calibration, Metrics
from prpd_batch.reporting.pages.folder import MODEL_PAGE, Folder, digest, plot_name
from prpd_batch.reporting.pages.render import write_page
from prpd_batch.reporting.tables import subset_tables
from prpd_batch.store.snapshot import Snapshot

_SIZE_INCHES = (4.6, 3.2)


# With fewer test recordings of a class, its figures are said to prove little.
_FEW = 20


def write_model_page(
    folder: Folder,
    snapshot: Snapshot,
    accuracies: Sequence[Accuracy],
    in_use: str,
    caveats: Sequence[str],
) -> None:
    cards = {one.model: load_card(snapshot, one.model) for one in accuracies}
    setups = check_setups(snapshot, in_use) if in_use else []
    made_from = digest(accuracies, in_use, caveats, setups)
    if folder.is_current(MODEL_PAGE, made_from):
        return
    models = [
        {
            "accuracy": accuracy,
            "card": cards[accuracy.model],
            "loss": _plot(folder, _loss_curves, cards[accuracy.model].curves),
            "subsets": [
                {
                    "name": name,
                    "meaning": SUBSETS[name],
                    "subset": subset,
                    "by_class": _by_class(subset.metrics),
                    "tables": subset_tables(subset),
                    "calibration": _plot(folder, _reliability, subset.calibration),
                }
                for name, subset in accuracy.subsets.items()
            ],
        }
        for accuracy in sorted(accuracies, key=lambda accuracy: accuracy.model == in_use)[::-1]
    ]
    write_page(
        folder,
        MODEL_PAGE,
        "model.html",
        made_from,
        models=models,
        in_use=in_use,
        setups=setups,
        how_to_check=HOW_TO_CHECK,
        few=_FEW,
        caveats=caveats,
    )


def _by_class(metrics: Metrics) -> dict[str, tuple[int, int, int]]:
    """The recordings that hold each class, and how often it was named rightly and wrongly."""
    counts = {}
    for n, name in enumerate(metrics.classes):
        holding = [row for row in metrics.sets if name in row.labels.split("+")]
        found, named = (sum(row.named[n] for row in rows) for rows in (holding, metrics.sets))
        counts[name] = (sum(row.exact.count for row in holding), found, named - found)
    return counts


def _plot(folder: Folder, draw: Any, data: object) -> str:
    return folder.plot(plot_name(".svg", draw.__name__, data), partial(_figure, draw, data))


def _figure(draw: Any, data: object) -> bytes:
    from matplotlib import rc_context  # slow to import, and a quiet night draws nothing
    from matplotlib.figure import Figure

    figure = Figure(_SIZE_INCHES)
    axes = figure.add_axes((0.16, 0.16, 0.8, 0.8))
    axes.grid(alpha=0.25)
    draw(axes, data)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "prpd"}):
        figure.savefig(buffer := io.BytesIO(), format="svg", metadata={"Date": None})
    return buffer.getvalue()


def _loss_curves(axes: Any, networks: Sequence[Mapping[str, Any]]) -> None:
    for number, curves in enumerate(networks):
        for role, colour in (("training", "#0072b2"), ("validation", "#d55e00")):
            loss = curves.get(f"{role}_loss", [])
            label = role if loss and not number else None
            axes.plot(range(1, len(loss) + 1), loss, ".-", color=colour, lw=1, ms=3, label=label)
    axes.set(xlabel="Epoch", ylabel="Loss", ylim=(0, None))
    axes.xaxis.get_major_locator().set_params(integer=True)
    if axes.get_legend_handles_labels()[0]:
        axes.legend()


def _reliability(axes: Any, calibration: Calibration) -> None:
    axes.plot([0, 1], [0, 1], "--", color="grey", lw=1)
    bins = zip(calibration.probability, calibration.observed, calibration.count, strict=True)
    said, seen, counts = zip(*(one for one in bins if one[2]), strict=True)
    axes.scatter(said, seen, [8 + 30 * math.log10(count) for count in counts], "#0072b2")
    for x, y, count in zip(said, seen, counts, strict=True):
        axes.annotate(f"{count:,}", (x, y), (0, 7), textcoords="offset points", ha="center", size=7)
    axes.set(xlabel="Probability given", ylabel="Share really there", ylim=(-0.04, 1.1))
