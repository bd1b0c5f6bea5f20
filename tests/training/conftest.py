import pytest

import prpd_batch
from tests.training.labelled import labelled_store


@pytest.fixture(scope="session")
def laboratory(tmp_path_factory):
    """An archive and its store, with a model that tells its two sources apart. Only to be read."""
    root = tmp_path_factory.mktemp("laboratory")
    prpd_batch.train("superposed", effort=0.008, store=labelled_store(root))
    return root
