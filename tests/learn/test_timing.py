"""Two sources with the same pattern, which only their rhythm tells apart."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

import prpd_batch
from prpd_batch.learn.kinds import build_model
from prpd_batch.learn.superposed.canvas import gaps_of, to_canvas
from prpd_batch.learn.superposed.merging import _resolve
from prpd_batch.learn.superposed.overlay import Variation, as_recorded, overlay
from prpd_batch.learn.superposed.parts import split_into_parts
from prpd_batch.learn.superposed.stages import judge
from prpd_batch.model.training_set import choose_training_set
from prpd_batch.pd.gaps import NO_TRAIN
from prpd_batch.pd.inputs import TRAIN_PULSES
from prpd_batch.store.patterns import read_inputs
from prpd_batch.store.repository import Store
from tests.exports import write


def fire(path, rhythm, seed, count=1000):
    rng = np.random.default_rng(seed)
    cycle = np.arange(count) * 1000 // count if rhythm == "steady" else np.arange(count) // 20 * 20
    cycles = np.sort(cycle + rng.normal(0.75, 0.04, count))
    write(path, rng.lognormal(np.log(3e-11), 0.2, count), cycles / 50, cycles % 1)


def site(archive, store, *, labelled=True, dense=1000):
    rows = [(f"{name}-{n}.PD", name) for name in ("bursts", "steady") for n in range(3)]
    for seed, (path, name) in enumerate(rows):
        fire(archive / path, name, seed, dense if path == "steady-0.PD" else 1000)
    lines = [f"{path},{name * labelled},one" for path, name in rows]
    (archive / "manifest.csv").write_text("\n".join(["path,labels,group", *lines]))
    prpd_batch.ingest(archive, store=store, charge_scales=["100pC"])
    return rows


def examples_of(store):
    return choose_training_set(Store(store).read()).training.sample(100)


def test_a_model_learns_the_rhythm_of_a_source(archive, store, tmp_path):
    site(archive, store)
    prpd_batch.train("superposed", effort=0.01, store=store)
    for name in ("bursts", "steady"):
        fire(tmp_path / f"{name}.PD", name, seed=9)
        [found] = prpd_batch.diagnose(tmp_path / f"{name}.PD", store=store).recordings
        assert found.labels == name
        assert found.probability[name] > 0.8


def test_a_rhythm_that_it_never_saw_is_unfamiliar_but_having_no_times_is_not():
    torch.manual_seed(0)
    model = build_model("superposed", ("a", "none")).eval()
    shape, label = torch.rand(60, 2, 96), torch.zeros(60, dtype=torch.long)

    def embeddings(gap):
        return torch.cat([shape, (torch.eye(7)[gap] + 0.1 * torch.rand(60, 2, 7)) * (gap >= 0)], 2)

    def strangeness(gap):
        evidence = torch.eye(6)[0].expand(60, 6) * 20
        return judge(model.parts(model.network.layers), evidence, embeddings(gap), turns=1)[2]

    for memory, gap in ((model.memory, -1), (model.timed_memory, 2)):
        memory.remember(embeddings(gap)[:40], label[:40])
        memory.set_limit(strangeness(gap)[40:], groups=20)
    assert strangeness(5).min() > 10
    assert (strangeness(2) > 1).float().mean() < 0.2
    assert strangeness(-1).max() < 1.2


def test_training_sees_a_recording_as_scoring_does(archive, store):
    site(archive, store, dense=2 * TRAIN_PULSES)
    rows, snapshot = np.arange(6), Store(store).read()
    seen, stored = (
        as_recorded(split_into_parts(examples_of(store), 2), rows, 2),
        read_inputs(snapshot, rows),
    )
    np.testing.assert_array_equal(seen.counts, to_canvas(stored, rows).counts[:, :40])
    np.testing.assert_array_equal(seen.gaps, gaps_of(stored, rows, 40))
    assert seen.gaps.sum() == 5000 + TRAIN_PULSES


def test_pulses_labelled_later_come_from_the_archive_if_it_still_has_them(archive, store, caplog):
    rows = site(archive, store, labelled=False)
    for path, name in rows:
        prpd_batch.label(path, name, new_class=True, store=store)
    fire(archive / "bursts-0.PD", "steady", seed=9)
    assert [train.shape[1] for train in examples_of(store).pulse_trains] == [0] + [1000] * 5
    assert "1 labelled recordings are not in the archive" in caplog.text
    shutil.rmtree(archive)
    assert not any(train.size for train in examples_of(store).pulse_trains)


@pytest.mark.parametrize(("untimed", "share"), [([0], Variation.p_timed), ([0, 1, 2], 0)])
def test_having_times_says_nothing_of_the_class(archive, store, untimed, share):
    site(archive, store)
    examples = examples_of(store)
    trains = [NO_TRAIN if n in untimed else t for n, t in enumerate(examples.pulse_trains)]
    torch.manual_seed(0)
    pool = split_into_parts(replace(examples, pulse_trains=trains), 2)
    batch = overlay(pool, 400, 2, Variation(sizes=(0, 1)))
    timed = batch.gaps.sum(dim=(1, 2, 3)) > 0
    for present in batch.present.T > 0:
        assert timed[present].float().mean() == pytest.approx(share, abs=0.08)


@pytest.mark.parametrize(
    ("slot_ticks", "dead_ticks", "left"),
    [(1, 0, [0, 1, 2, 3, 4]), (32, 0, [1, 3, 4]), (1, 25, [0, 2, 4])],
)
def test_a_slot_gives_its_largest_pulse_and_dead_time_its_first(slot_ticks, dead_ticks, left):
    pulses = np.array([1, 9, 30, 33, 70]) << 24 | np.array([3, 8, 5, 2, 1]) << 16
    resolved = pulses.copy()
    assert resolved[: _resolve(resolved, slot_ticks, dead_ticks)].tolist() == pulses[left].tolist()


def test_a_tight_class_allows_less_distance_than_a_varied_one_and_few_groups_do_not_set_the_limit():
    torch.manual_seed(0)
    memory = build_model("superposed", ("tight", "varied", "none")).memory
    label, spread = torch.arange(2).repeat(100), torch.tensor([0.05, 1, 1])[:, None]
    memory.remember(spread * torch.randn(200, 3, 96), label)
    memory.limit.fill_(1)
    tight, varied, _ = memory(torch.full((1, 3, 96), 1.5))[0]
    assert tight > 3 * varied

    limits = []
    for groups in (1, 100):
        memory.limit.fill_(1)
        memory.set_limit(torch.full((20,), 0.1), groups)
        limits.append(float(memory.limit))
    assert limits[0] > 1 > 0.2 > limits[1] > 0.1
