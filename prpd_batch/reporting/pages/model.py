"""The model page: accuracy, confusion, loss curves and calibration."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from prpd_batch.model.card import Card
from prpd_batch.pd.accuracy import SUBSETS, Accuracy
from prpd_batch.pd.metrics import Calibration
from prpd_batch.reporting.pages.folder import MODEL_PAGE, Folder, digest
from prpd_batch.reporting.pages.render import render
from prpd_batch.reporting.tables import subset_tables

_SIZE_INCHES = (4.6, 3.2)


def write_model_page(
    folder: Folder,
    accuracies: Sequence[Accuracy],
    cards: Mapping[str, Card],
    in_use: str,
    caveats: Sequence[str],
) -> None:
    made_from = digest(accuracies, in_use, caveats)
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
                    "tables": subset_tables(subset),
                    "calibration": _plot(folder, _reliability, subset.calibration),
                }
                for name, subset in accuracy.subsets.items()
            ],
        }
        for accuracy in sorted(accuracies, key=lambda accuracy: accuracy.model == in_use)[::-1]
    ]
    html = render("model.html", made_from, models=models, in_use=in_use, caveats=caveats)
    folder.write_page(MODEL_PAGE, html)


def _plot(folder: Folder, draw: Any, data: object) -> str:
    return folder.plot(folder.plot_name(".svg", draw.__name__, data), partial(_figure, draw, data))


def _figure(draw: Any, data: object) -> bytes:
    from matplotlib.figure import Figure  # slow to import, and a quiet night draws nothing

    from prpd_batch.reporting.pages.pictures import as_svg

    figure = Figure(_SIZE_INCHES)
    axes = figure.add_axes((0.16, 0.16, 0.8, 0.8))
    axes.grid(alpha=0.25)
    draw(axes, data)
    return as_svg(figure)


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
