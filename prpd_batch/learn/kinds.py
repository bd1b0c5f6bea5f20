"""The kinds of model, and the sizes and constants of each. Naming them imports no torch.

A design's defaults are those of the models whose cards give none, so they never change.
"""

from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Annotated, ClassVar

from msgspec import Meta, Struct

if TYPE_CHECKING:
    from prpd_batch.learn.protocol import Model

STARTER_FILE = Path(__file__).with_name("starter.safetensors")
MAX_CLASSES = 32  # each adds 2.9 million parameters to the paper's models

# The limits bound the memory that a model file can ask for.
_Width = Annotated[int, Meta(ge=1, le=512)]
_Share = Annotated[float, Meta(gt=0, lt=1)]


class SuperposedDesign(Struct, frozen=True, forbid_unknown_fields=True, tag="superposed"):
    channels: tuple[_Width, _Width, _Width] = (32, 48, 96)  # at 1/2, 1/4 and 1/8 of the size
    reads_magnitude: bool = True  # else it sees only heights above a pattern's lowest pulse
    reads_gaps: bool = False
    from_starter: bool = False  # its fitting begins with the starter's layers
    any_origin_share: Annotated[float, Meta(ge=0, le=1)] = 0.0  # of samples, turned at random
    most_sources: Annotated[int, Meta(ge=1, le=8)] = 4  # in a set
    most_sets: Annotated[int, Meta(ge=32, le=100_000)] = 20_000  # of any one size
    remembered: _Width = 256  # embeddings of each class
    standardises: bool = False  # each feature of an embedding, before distances are taken
    doubt_weight: Annotated[float, Meta(ge=0, le=100)] = 0.0  # an unsure answer is so much stranger
    # In log odds. A specimen unlike those in training is too readily explained as two like them.
    extra_source_cost: Annotated[float, Meta(ge=0, le=100)] = 1.0
    none_above: _Share = 0.5  # the probability that `none` needs
    # Noise differs from site to site, so it may be this many times less familiar than a defect.
    noise_allowance: Annotated[float, Meta(ge=1, le=100)] = 2.0
    # Of a cell. A thousandth of a dense source's pulses would outnumber a sparse neighbour's own.
    least_share: _Share = 0.1

    @property
    def images(self) -> tuple[str, ...]:
        return ("log_counts", "gaps") if self.reads_gaps else ("log_counts",)


class PaperDesign(Struct, frozen=True, forbid_unknown_fields=True, tag="paper"):
    images: ClassVar[tuple[str, ...]] = ("binary",)
    reads_magnitude: ClassVar[bool] = False  # the image does not say what its scale is

    filters: _Width = 36
    dense: tuple[_Width, _Width] = (128, 64)
    epsilon: _Share = 1e-3  # of batch normalisation: Table 2 is a Keras summary
    threshold: _Share = 0.5


type Design = SuperposedDesign | PaperDesign

_HOMES = {
    "superposed": "prpd_batch.learn.superposed.model:Superposed",
    "joint": "prpd_batch.learn.paper.models:Joint",
    "baseline": "prpd_batch.learn.paper.models:Baseline",
}
KINDS = tuple(_HOMES)  # best first


def default_design(kind: str, any_origin_share: float = 0.0) -> Design:
    if kind in ("joint", "baseline"):
        return PaperDesign()
    return SuperposedDesign(
        reads_gaps=True,
        from_starter=True,
        standardises=True,
        doubt_weight=0.9,
        any_origin_share=any_origin_share,
    )


def model_type(kind: str) -> "type[Model]":
    found: type[Model] = resolve_name(_HOMES[kind])
    return found


def build_model(kind: str, classes: tuple[str, ...], design: Design | None = None) -> "Model":
    """With random weights."""
    return model_type(kind)(classes, design or default_design(kind))
