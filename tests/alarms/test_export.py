import io
import json

import numpy as np
import openpyxl
import pandas
import pytest
import xarray as xr

import prpd_batch
from prpd_batch import PrpdError
from tests.alarms.site import TODAY, Site
from tests.exports import run

FORMULAS = ["=1+1", "{=SUM(A1)}", "http://example.invalid/\x1b[2J"]


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("fleet"))
    site.record("a", [-2, -1])
    site.record("a", [-0.5, 0], "void")
    site.record("b", [-1, 0], "corona_air+void")
    site.record("c", 0, "corona_air")
    site.manifest(
        "path,asset\n" + "".join(f"{p},{name}\n" for p, name in zip("abc", FORMULAS, strict=True))
    )
    site.night()
    return site


def day(ago):
    return f"{TODAY - pandas.Timedelta(days=ago):%Y-%m-%d}"


@pytest.mark.parametrize(
    ("table", "filters", "rows"),
    [
        ("diagnoses", {}, 7),
        ("diagnoses", {"asset": FORMULAS[1:]}, 3),
        ("diagnoses", {"since": day(1), "until": day(1)}, 3),
        ("diagnoses", {"until": f"{day(1)} 06:00"}, 3),
        ("diagnoses", {"since": "2020", "until": "2020-06"}, 0),
        ("quantities", {"status": "no_pd"}, 2),
        ("quantities", {"source": "void", "since": TODAY}, 2),
        ("alarms", {"source": "corona_air", "status": "open"}, 2),
        ("alarms", {"until": day(1), "asset": FORMULAS[1:]}, 2),
    ],
)
def test_filters_narrow_any_table(fleet, table, filters, rows):
    assert prpd_batch.export(table, "out.csv", store=fleet.store, **filters).rows == rows
    assert len(pandas.read_csv("out.csv")) == rows


@pytest.mark.parametrize(
    ("filters", "message"),
    [
        ({"status": "nopd"}, "Did you mean 'no_pd'"),
        ({"source": "viod"}, "Did you mean 'void'"),
        ({"asset": "=1+2"}, "no asset"),
        ({"since": "03/04/2026"}, "ambiguous"),
    ],
)
def test_a_misspelt_filter_is_refused_and_not_an_empty_table(fleet, filters, message):
    with pytest.raises(PrpdError, match=message):
        prpd_batch.export("diagnoses", "out.csv", store=fleet.store, **filters)


def test_every_format_keeps_text_as_text_and_numbers_whole(fleet):
    for name in ("out.xlsx", "out.jsonl", "out.parquet"):
        prpd_batch.export("quantities", name, store=fleet.store)
    exact = pandas.read_parquet("out.parquet")
    with open("out.jsonl", encoding="utf-8") as file:  # noqa: PTH123
        lines = pandas.DataFrame(map(json.loads, file))
    assert lines[["asset", "largest"]].equals(exact[["asset", "largest"]])
    assert pandas.to_datetime(lines.time).tolist() == exact.time.tolist()
    sheet = openpyxl.load_workbook("out.xlsx").active
    assert {(cell.data_type, cell.hyperlink) for cell in sheet["B"]} == {("s", None)}
    assert (sheet["B2"].value, sheet["B6"].value) == tuple(FORMULAS[:2])
    np.testing.assert_allclose(
        pandas.read_excel("out.xlsx", engine="openpyxl").largest, exact.largest
    )

    piped = run("export", "diagnoses", "-", "--status", "pd", "--store", fleet.store).stdout
    assert pandas.read_csv(io.StringIO(piped)).asset.tolist()[:3] == ["'=1+1", "'=1+1", FORMULAS[1]]


@pytest.mark.parametrize("name", ["out.nc", "out.zarr"])
def test_patterns_open_in_xarray_as_the_store_has_them(fleet, name):
    assert prpd_batch.export("patterns", name, source="corona_air", store=fleet.store).rows == 3
    stored = prpd_batch.open_store(fleet.store)["patterns"].sel(asset=FORMULAS[1:])
    with xr.open_dataset(name, **{"consolidated": False} if "zarr" in name else {}) as written:
        for variable in ("counts", "log_counts", "time", "charge_scale", "asset", "unit"):
            np.testing.assert_array_equal(written[variable], stored[variable])
    assert prpd_batch.export("patterns", f"no-{name}", until="2020", store=fleet.store).rows == 0


def test_alarms_export_as_text_with_their_origin(site):
    site.record("bay", [-1, 0], "void")
    site.record("old", [-30, -29, -28])
    site.manifest("path,asset\nbay,=1+1\n")
    site.ingest()
    site.score()
    for name in ("alarms.csv", "alarms.parquet"):
        assert prpd_batch.export("alarms", name, store=site.store).rows == 2
    table = pandas.read_csv("alarms.csv")
    assert table[["asset", "rules", "state", "model_origin"]].values.tolist() == [
        ["'=1+1", "new_source", "open", "measured"],
        ["old", "overdue", "open", "measured"],
    ]
    assert pandas.read_parquet("alarms.parquet").asset[0] == "=1+1"
    site.update()
    assert set(prpd_batch.open_store(site.store)["alarms"].id.values) == set(table.id)
