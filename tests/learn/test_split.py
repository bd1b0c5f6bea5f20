import numpy as np
import pandas
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from prpd_batch.errors import UsageError
from prpd_batch.learn.split import split_recordings, whole_windows


def table(*blocks):
    """Each block is (labels, group, split, number of recordings)."""
    rows = [block[:3] for block in blocks for _ in range(block[3])]
    return pandas.DataFrame(rows, columns=["labels", "group", "split"])


def groups(recordings, split, role):
    return set(recordings["group"][split.role.index[split.role == role]])


BLOCKS = st.tuples(
    st.sampled_from(["corona", "void", "none", "corona+void", ""]),
    st.sampled_from("abcdefgh"),
    st.sampled_from(["", "", "train", "test"]),
    st.integers(1, 9),
)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(BLOCKS, max_size=14))
def test_any_split_keeps_groups_whole_and_test_out_and_reports_every_leak(blocks):
    recordings = table(("corona", "a", "train", 1), ("void", "b", "", 1), *blocks)
    split = split_recordings(recordings)

    used = recordings.loc[split.role.index]
    assert not groups(recordings, split, "train") & groups(recordings, split, "validation")
    assert "test" not in set(used["split"])
    assert set(used["labels"][split.role == "train"]) | {"none"} == set(split.classes)
    assert not {"", "corona+void"} & set(used["labels"])
    tested = set(recordings["group"][recordings["split"] == "test"])
    assert set(split.leaky_groups) == tested & set(used["group"])


def test_a_class_s_only_group_stays_in_training_and_is_marked():
    recordings = table(
        ("none", "a", "", 5),
        ("corona", "a", "", 3),
        ("corona", "b", "", 20),
        ("corona", "c", "", 4),
    )
    split = split_recordings(recordings)

    assert groups(recordings, split, "validation") == {"c"}
    assert split.unvalidated == ("none",)


def test_validation_covers_every_class_that_it_can_with_the_smaller_groups():
    recordings = table(
        *[(name, f"{name}{n}", "", n) for name in ("corona", "void", "none") for n in (5, 30)]
    )
    split = split_recordings(recordings)

    assert groups(recordings, split, "validation") == {"corona5", "void5", "none5"}
    assert split.classes == ("corona", "void", "none")


def test_a_blank_split_follows_its_group_into_test_unless_its_class_needs_it():
    recordings = table(
        ("corona", "a", "", 4), ("corona", "b", "", 2), ("corona", "b", "test", 1),
        ("void", "c", "", 3), ("void", "c", "test", 1),
    )  # fmt: skip
    split = split_recordings(recordings)

    assert groups(recordings, split, "train") == {"a", "c"}
    assert len(split.role) == 7
    assert split.leaky_groups == ("c",)


@pytest.mark.parametrize(
    ("blocks", "message"),
    [
        ([("", "a", "", 3)], "No recording has labels.*manifest.csv"),
        ([("void", "a", "", 3), ("corona", "b", "test", 3)], "two classes.*only void"),
        ([("corona+void", "a", "", 3)], "single-source"),
        ([(f"void{n}", "a", "", 1) for n in range(33)], "33 classes"),
    ],
)
def test_labels_that_cannot_be_learnt_are_refused_with_the_reason(blocks, message):
    with pytest.raises(UsageError, match=message):
        split_recordings(table(*blocks))


def test_the_short_tail_of_a_recording_is_not_fitted():
    patterns = pandas.DataFrame(
        {"recording": [0, 0, 0, 1, 2], "duration_s": [60, 45, 2, 2, np.nan]}
    )

    assert whole_windows(patterns).tolist() == [True, True, False, True, True]
