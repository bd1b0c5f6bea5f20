import numpy as np
import pytest

from prpd_batch.pd.inputs import Inputs, Prediction
from prpd_batch.pd.verdict import RECORDING_COLUMNS, combine

CLASSES = ("corona", "void", "none")
NOTHING, CORONA, VOID = (0.01, 0.01, 0.98), (0.9, 0.02, 0.05), (0.02, 0.9, 0.05)


def image(rows, phase_deg):
    return np.histogram2d(rows, phase_deg % 360, (160, 64), ((0, 160), (0, 360)))[0].astype("u4")


def noise(seed=0, pulses=200_000):
    rng = np.random.default_rng(seed)
    return image(40 + rng.exponential(1.5, pulses), rng.uniform(0, 360, pulses))


def cluster(pulses=60, row=90, width_deg=8):
    rng = np.random.default_rng(1)
    return image(rng.normal(row, 4, pulses), rng.normal(270, width_deg, pulses))


def cloud(pulses=300):
    rng = np.random.default_rng(2)
    return image(rng.uniform(60, 95, pulses), rng.uniform(0, 360, pulses))


def stripes(count, origin_deg=17):
    rng = np.random.default_rng(3)
    stripe = rng.integers(count, size=20_000)
    rows = rng.normal(70 + 2 * stripe % 9, 2)  # a real bridge's pulses are not all alike
    return image(rows, rng.normal(origin_deg + stripe * 360 / count, 1.5))


def verdict(*patterns, windows=None, durations=None, unfamiliar=False, lost=False, ruled_out=()):
    """Of one recording, whose patterns are (image, probabilities)."""
    n = len(patterns)
    probability = np.array([p for _, p in patterns], np.float32)
    inputs = Inputs(
        np.zeros((n, 100, 100), np.uint8),
        np.stack([counts for counts, _ in patterns]),
        np.zeros(n, np.int32),
        np.full(n, 7),
        np.array(windows or range(n), np.int32),
        np.array(durations or [60.0] * n),
    )
    prediction = Prediction(probability, probability > 0.5, np.full(n, unfamiliar))
    impossible = np.array([[name in ruled_out for name in CLASSES[:-1]]])
    # As the first release stored them: with nothing of what their times showed.
    about = dict.fromkeys(RECORDING_COLUMNS, np.array([np.nan]))
    about |= {"sync_fault": np.array(["lost" * lost]), "unit": np.array(["V"])}
    about["checked"] = np.array([True])
    found = combine(prediction, inputs, CLASSES, about, impossible)
    return found.status[0], found.labels[0]


@pytest.mark.parametrize("pulses", [300, 2_000_000])
def test_noise_of_any_density_is_no_activity(pulses):
    assert {verdict((noise(seed, pulses), NOTHING)) for seed in range(5)} == {("no_pd", "")}


def test_an_empty_recording_is_no_signal_whatever_the_model_says():
    assert verdict((noise(pulses=0), CORONA)) == ("no_signal", "")


@pytest.mark.parametrize(
    "activity",
    [cluster(), cluster(width_deg=1), cluster(40_000, row=42), cloud(), cluster() + stripes(6)],
    ids=["sparse", "narrow", "within the noise", "particle", "beside a converter"],
)
def test_activity_that_the_model_misses_is_unknown(activity):
    assert verdict((noise() + activity, NOTHING)) == ("unknown", "")


@pytest.mark.parametrize("origin_deg", [0, 17, 26])
@pytest.mark.parametrize("count", [6, 12])
@pytest.mark.parametrize("answer", [NOTHING, CORONA])
def test_a_converter_is_interference(count, origin_deg, answer):
    assert verdict((noise() + stripes(count, origin_deg), answer))[0] == "interference"


def test_a_converter_hides_no_source():
    assert verdict((stripes(12) + cluster(row=72, width_deg=20), CORONA)) == ("pd", "corona")
    assert verdict((stripes(6) + cloud(), VOID)) == ("pd", "void")


def test_doubts_change_the_status_and_keep_the_labels():
    pattern = (cluster(), CORONA)
    assert verdict(pattern, lost=True) == ("phase_unreliable", "corona")
    assert verdict(pattern, unfamiliar=True) == ("unknown", "corona")
    assert verdict(pattern, ruled_out=["corona"]) == ("unknown", "corona")
    assert verdict(pattern, ruled_out=["void"]) == ("pd", "corona")


def test_a_window_holds_what_any_of_its_scales_shows():
    assert verdict((cluster(), CORONA), (cluster(), VOID), windows=[0, 0]) == ("pd", "corona+void")


def test_a_source_in_one_window_of_many_is_found():
    assert verdict(*[(noise(), NOTHING)] * 9, (cluster(), VOID)) == ("pd", "void")


def test_a_second_source_needs_a_third_of_the_time_or_near_certainty():
    steady = [(cluster(), CORONA)] * 5
    assert verdict(*steady, (cluster(), (0.9, 0.6, 0))) == ("pd", "corona")
    assert verdict(*steady, (cluster(), (0.9, 0.99, 0))) == ("pd", "corona+void")
    assert verdict(*steady, *[(cluster(), (0.9, 0.6, 0))] * 3) == ("pd", "corona+void")


def test_a_short_last_window_names_nothing_but_can_deny_no_pd():
    short = {"durations": [60.0, 2.0]}
    assert verdict((cluster(), CORONA), (cluster(), VOID), **short) == ("pd", "corona")
    assert verdict((noise(), NOTHING), (noise(pulses=9), VOID), **short) == ("no_pd", "")
    assert verdict((noise(), NOTHING), (cluster(), VOID), **short) == ("unknown", "")


def test_an_unknown_duration_changes_nothing():
    assert verdict((cluster(), CORONA), durations=[np.nan]) == ("pd", "corona")
    assert verdict((cloud(), NOTHING), durations=[np.nan]) == ("unknown", "")
