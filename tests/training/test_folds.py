import json

import numpy as np
import pandas
import pytest
from scipy.stats import beta
from typer.testing import CliRunner

import prpd_batch
from prpd_batch.cli import app
from prpd_batch.errors import UsageError
from prpd_batch.learn.split import fold_groups
from prpd_batch.model.folds import Folds
from prpd_batch.pd.metrics import group_share, share
from prpd_batch.store.recordings import RECORDINGS, read_recordings
from prpd_batch.store.repository import Store
from tests.training.labelled import SPLITS, cards, labelled_store


def relabel(store, group, **values):
    def write(snapshot):
        groups = read_recordings(snapshot, ["group"])["group"]
        rows = groups.index[groups == group]
        RECORDINGS.write(snapshot, rows, pandas.DataFrame(values, rows))

    Store(store).write("Relabel", write)


def test_each_group_is_judged_by_a_model_that_is_not_kept(tmp_path):
    store = labelled_store(tmp_path)
    command = ["train", "--model", "joint", "--effort", "0.05", "--folds", "3", "--json", "--store"]
    shown = json.loads(CliRunner().invoke(app, [*command, str(store)]).stdout)

    result, scores = shown["cross_validation"], shown["cross_validation"]["models"]["joint"]
    assert sorted(result["folds"]) == [["bay1"], ["bay2"], ["bay3"]]
    assert (result["recordings"], result["too_few_groups"]) == (12, True)
    assert (scores["single"]["count"], scores["single"]["groups"]) == (12, 3)
    assert scores["single"]["hits"] == sum(one["hits"] for one in scores["by_group"].values()) > 8
    assert scores["single"]["low"] < 0.5  # by recordings, 12 of 12 would give 76%
    assert list(cards(store)) == [shown["models"]["joint"]]
    assert not (store / "checkpoints").exists()


def test_no_fold_meets_a_test_recording_or_its_own_groups_or_takes_a_familys_word(tmp_path):
    store = labelled_store(tmp_path, SPLITS | {"bay5": "train"})
    relabel(store, "bay5", label_source="family")
    relabel(store, "bay1", labels="surface")
    folds = Folds(Store(store).read(), 3, {})

    learnt = sorted(sorted(set(trial.chosen.members["group"])) for trial in folds.trials)
    assert learnt == [["bay1", "bay2", "bay5"], ["bay1", "bay3", "bay5"], ["bay2", "bay3", "bay5"]]
    assert (folds.result([]).recordings, folds.result([]).unlearnt) == (12, ["surface"])


def test_too_few_groups_are_refused_before_anything_is_fitted(tmp_path):
    store = labelled_store(tmp_path, {"bay1": "train", "bay2": "train", "bay3": "test"})
    with pytest.raises(UsageError, match=r"Too few groups for 3 folds: only 2 .* --folds 2"):
        prpd_batch.train(folds=3, store=store)
    relabel(store, "bay1", labels="void")
    with pytest.raises(UsageError, match="without bay2, fewer than two classes"):
        Folds(Store(store).read(), 2, {})
    assert not cards(store)


def test_folds_spread_a_rare_class():
    groups = {"a": "x" * 9, "b": "x" * 9, "c": "xxy", "d": "xxy", "e": "x", "f": "x"}
    rows = [(group, label) for group, labels in groups.items() for label in labels]
    folds = fold_groups(pandas.DataFrame(rows, columns=["group", "labels"]), 2)

    assert [sorted("".join(groups[g] for g in fold)) for fold in folds] == [[*"x" * 12, "y"]] * 2


def test_groups_that_stand_or_fall_whole_count_once_each():
    group = np.repeat(np.arange(8), 50)
    found = group_share(group < 6, group)

    assert (found.value, found.groups) == (0.75, 8)
    assert [found.low, found.high] == pytest.approx(beta(6.5, 2.5).ppf([0.025, 0.975]))


@pytest.mark.parametrize("groups", [4, 10, 40])
def test_the_interval_holds_the_true_rate_where_one_over_recordings_does_not(groups):
    rng, held = np.random.default_rng(0), []
    for _ in range(300):
        group = np.repeat(np.arange(groups), rng.geometric(1 / 40, groups))
        hit = rng.random(len(group)) < rng.beta(1.8, 0.2, groups)[group]  # 0.9, with bad days
        held.append([one.low <= 0.9 <= one.high for one in (group_share(hit, group), share(hit))])
    over_groups, over_recordings = np.mean(held, axis=0)

    assert over_groups >= 0.92
    assert over_recordings < 0.6
