import numpy as np
import pytest

from prpd_batch.model.media import with_stand_ins
from prpd_batch.pd.inputs import Prediction

CLASSES = np.array(["particle_oil", "particle_sf6", "point_oil", "void", "none"])
BOUND, IN_OIL = np.array([True, True, True, False]), np.array([[False, True, False, False]])


@pytest.mark.parametrize(
    ("chances", "named", "afterwards"),
    [
        ([0.2, 0.7, 0.1, 0.9, 0], "particle_oil+void", [0.9, 0, 0.1, 0.9, 0]),
        ([0.4, 0.8, 0.9, 0, 0], "particle_oil+point_oil", [1, 0, 0.9, 0, 0]),
        ([0.05, 0.9, 0, 0, 0], "particle_sf6", None),
        ([0, 0.6, 0, 0.4, 0], "particle_sf6", None),
        ([0.9, 0.8, 0, 0, 0], "particle_oil+particle_sf6", None),
        ([0.2, 0.2, 0, 0, 0.6], "none", None),
    ],
    ids=["swapped", "beside another", "implausible", "possible anywhere", "both named", "healthy"],
)
def test_the_medium_decides_between_like_sources_but_drops_none(chances, named, afterwards):
    probability = np.array([chances], np.float32)
    said = Prediction(probability, probability > 0.5, np.zeros(1, bool))
    found = with_stand_ins(said, IN_OIL, BOUND)
    assert "+".join(CLASSES[found.named[0]]) == named
    np.testing.assert_allclose(found.probability[0], afterwards or chances, atol=1e-6)
