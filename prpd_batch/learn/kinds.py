"""The kinds of model. Naming them imports no torch."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from prpd_batch.learn.protocol import Model

_HOMES = {
    "superposed": "prpd_batch.learn.superposed.model:Superposed",
    "joint": "prpd_batch.learn.paper.models:Joint",
    "baseline": "prpd_batch.learn.paper.models:Baseline",
}
KINDS = tuple(_HOMES)  # best first
IMAGE_READ = {"superposed": "log_counts", "joint": "binary", "baseline": "binary"}


def model_type(kind: str) -> "type[Model]":
    found: type[Model] = resolve_name(_HOMES[kind])
    return found
