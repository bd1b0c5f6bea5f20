import math

import numpy as np
import pytest
from matplotlib import pyplot
from scipy import stats

import prpd_batch
from prpd_batch import PrpdError
from prpd_batch.pd.distributions import distributions
from tests.exports import pulses


@pytest.fixture(autouse=True)
def _closed_figures():
    yield
    pyplot.close("all")


def test_distributions_agree_with_those_of_the_pulses(site):
    size, seconds, _ = pulses(0, 20_000)
    phase = np.random.default_rng(0).beta(2, 5, len(size)) / 2
    [path] = site.record("bay", 0, content=(size, seconds, phase))
    site.ingest(charge_scales=["200pC"])
    found = prpd_batch.phase_distributions(path, store=site.store)
    assert (found.hn.values.sum(), found.unit, found.above_scale) == (20_000, "C", 0)
    assert found.hn.positive_half.skewness == pytest.approx(stats.skew(phase), abs=0.002)
    assert found.hn.positive_half.kurtosis == pytest.approx(stats.kurtosis(phase), abs=0.005)
    here = abs(size[(phase * 500).astype(int) == 60])
    assert found.hqn.values[60] == pytest.approx(here.mean(), abs=2.5e-13)
    assert found.hqmax.values[60] == pytest.approx(here.max(), abs=2.5e-13)
    assert math.isnan(found.hn.negative_half.skewness)
    assert np.isnan(found.hqmax.values[250:]).all()


def test_moments_of_magnitude_are_taken_over_phase():
    counts = np.zeros((400, 500), np.uint32)
    counts[299, 300] = counts[99, 400] = 7
    found = distributions(counts, 1.0, "V")
    assert found.hn.negative_half.skewness == pytest.approx(0)
    assert found.hqmax.negative_half.skewness == pytest.approx(stats.skew([0, 0, 0, 1]), abs=0.01)


def test_one_call_plots_a_pattern_or_a_trend(site, tmp_path):
    name = r"bay $\nonsense$"
    paths = site.record("bay", range(-3, 1), "void")
    site.record("dead", 0, status="no_signal", count=0)
    site.manifest(f"path,asset,charge_scale\nbay,{name},100pC+1nC\n")
    site.night()
    figure = prpd_batch.plot_pattern(paths[0], charge_scale="1nC", store=site.store)
    axes = figure.axes[0]
    assert (axes.get_xlim(), axes.get_ylim()) == ((0, 360), (0, 1))
    assert (axes.get_ylabel(), axes.images[0].get_array().sum()) == ("Magnitude (nC)", 500)

    trend = prpd_batch.plot_trend(name, store=site.store)
    assert [line.get_label() for line in trend.axes[0].lines] == ["all pulses (Q_IEC)", "void"]
    assert trend.axes[1].lines[1].get_ydata() == pytest.approx([50] * 4, rel=0.05)
    for one in (figure, trend, prpd_batch.plot_trend("dead", store=site.store)):
        one.savefig(tmp_path / "plot.png")

    with pytest.raises(PrpdError, match="stored at 100 pC, 1 nC"):
        prpd_batch.plot_pattern(paths[0], charge_scale="5pC", store=site.store)
    with pytest.raises(PrpdError, match="holds 4 stored recordings"):
        prpd_batch.plot_pattern("bay", store=site.store)
    with pytest.raises(PrpdError, match="Did you mean 'dead'"):
        prpd_batch.plot_trend("daed", store=site.store)
