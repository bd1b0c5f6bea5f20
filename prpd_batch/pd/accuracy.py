"""What is known of one model's accuracy on a store's recordings."""

from dataclasses import dataclass

from prpd_batch.pd.metrics import Calibration, GroupShare, Metrics, Share

# The labelled recordings that a model was not fitted on, the most telling first.
SUBSETS = {
    "test": "never seen in training",
    "validation": "from groups used to stop training and to calibrate, so optimistic",
    "fitted_group": "not fitted on, but from a group that was, so optimistic",
}


@dataclass(frozen=True)
class ScaleScores:
    """Exact sets among the patterns at one charge scale, each judged alone."""

    charge_scale: float
    unit: str
    single: Share
    mixtures: Share


@dataclass(frozen=True)
class Subset:
    """A healthy recording is right only if its status is no_pd or interference."""

    recordings: int
    groups: int
    origin: str  # measured, simulated, or both
    metrics: Metrics
    defects_called_no_pd: Share  # or interference, which is healthy too
    calibration: Calibration
    by_scale: list[ScaleScores]


@dataclass(frozen=True)
class Coverage:
    """Counts of recordings, which need no labels."""

    recordings: int
    labelled: int  # with a label of their own
    scored: int
    by_status: dict[str, int]
    origin: str


@dataclass(frozen=True)
class Accuracy:
    model: str
    fitted_on: str  # measured or simulated
    coverage: Coverage
    subsets: dict[str, Subset]  # those of SUBSETS that hold a scored recording


@dataclass(frozen=True)
class FoldScores:
    """One kind of model, on recordings whose group its fold left out."""

    single: GroupShare  # exact sets
    mixtures: GroupShare
    defects_called_no_pd: GroupShare
    by_labels: dict[str, GroupShare]  # exact sets
    by_group: dict[str, Share]


@dataclass(frozen=True)
class CrossValidation:
    folds: list[list[str]]  # the groups that each leaves out
    recordings: int
    origin: str
    too_few_groups: bool  # for intervals that can tell models apart
    unlearnt: list[str]  # classes that some fold was judged on, and had nothing to learn from
    models: dict[str, FoldScores]  # by kind
