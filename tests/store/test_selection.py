import pytest
import xarray as xr

import prpd_batch
from tests.exports import write_fleet


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    root = tmp_path_factory.mktemp("selection")
    prpd_batch.ingest(write_fleet(root / "a", 36), store=root / "s", charge_scales=["100pC", "1nC"])
    return root / "s"


@pytest.fixture(params=["open_store", "open_dataset"])
def patterns(request, filled):
    if request.param == "open_store":
        return prpd_batch.open_store(filled)["patterns"]
    return xr.open_dataset(filled, engine="prpd", group="patterns")


@pytest.mark.parametrize(
    ("labels", "count"),
    [
        ({"asset": "bay1"}, 24),
        ({"asset": ["bay0", "bay2"], "charge_scale": 100e-12}, 24),
        ({"charge_scale": ["100pC", 1e-9], "time": "2026-02"}, 16),
        ({"asset": "bay0", "charge_scale": "1nC", "time": slice("2026-01-04", "2026-01-10")}, 3),
        ({"time": slice("2026-01-01T13:30+01:00", None)}, 70),
    ],
)
def test_selecting_by_asset_scale_and_time(patterns, labels, count):
    assert patterns.sel(**labels)["counts"].shape == (count, 400, 500)


def test_selections_can_be_chained_and_read(patterns):
    one = patterns.sel(asset="bay1").sel(charge_scale="1nC").isel(pattern=0)
    assert (one["asset"].item(), one["counts"].sum().item()) == ("bay1", 500)


def test_an_unknown_asset_is_an_error(patterns):
    with pytest.raises(KeyError, match="bay9"):
        patterns.sel(asset=["bay1", "bay9"])


def test_selections_can_be_joined_and_selected_again(filled):
    patterns = xr.open_dataset(filled, engine="prpd")[["above_scale"]]
    joined = xr.concat([patterns.sel(asset="bay2"), patterns.sel(asset="bay0")], "pattern")
    assert joined.sel(charge_scale="1nC").sizes["pattern"] == 24
