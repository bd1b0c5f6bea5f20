"""What is said where a model is not checked, and what would check it."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from prpd_batch.pd.verdict import INCONCLUSIVE_REASONS, Verdicts

# Agreement takes so many labelled defects. Some must differ from the commonest, and be judged
# apart too, or a model that gives one answer to everything would pass.
DEFECTS_NEEDED, OTHERS_NEEDED, AGREEMENT_NEEDED = 20, 5, 0.8
HOW_TO_CHECK = (
    "To get a set-up checked, label some of its recordings (`prpd-batch families` chooses them), "
    f"then `prpd-batch train`. Or label {DEFECTS_NEEDED} of its defects one by one, "
    f"{OTHERS_NEEDED} of them unlike the commonest: the next `prpd-batch score` accepts the model "
    f"there if it agrees with {AGREEMENT_NEEDED:.0%}."
)


def without_type(verdicts: Verdicts, unchecked: NDArray[np.bool_]) -> Verdicts:
    """Where the model is `unchecked`, the sources that it names are no diagnosis."""
    status, reason = list(verdicts.status), list(verdicts.reason)
    for n in np.flatnonzero(unchecked):
        active = status[n] in ("pd", "unknown") and reason[n] not in INCONCLUSIVE_REASONS
        if active and verdicts.labels[n]:
            status[n], reason[n] = "unknown", "unchecked_setup"
    return replace(verdicts, status=status, reason=reason)
