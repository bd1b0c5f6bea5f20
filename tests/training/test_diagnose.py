import json

import numpy as np
import pytest
from PIL import Image

from prpd_batch import PrpdError
from prpd_batch.jobs.diagnose import diagnose
from prpd_batch.jobs.models import export_model
from prpd_batch.model.setups import check_setups
from prpd_batch.store.models import current_model
from prpd_batch.store.repository import Store
from tests.exports import pulses, run, write
from tests.training.labelled import write_source
from tests.training.test_starter import by_path


def test_one_file_needs_no_store_and_leaves_only_its_plot(tmp_path):
    write(tmp_path / "a.PD", *pulses(0))
    write(tmp_path / "bad.PD", *pulses(1)[:2])
    before = set(tmp_path.iterdir())
    done = run("diagnose", "a.PD", "a.PH", "bad.PD", "--plot", "a.png", "--json")

    result = json.loads(done.stdout)
    [one], [rejected] = result["recordings"], result["rejected"]
    assert (done.returncode, result["model"], rejected["reason"]) == (3, "starter", "no_phase")
    assert (one["status"], one["reason"], one["labels"]) == ("unknown", "unchecked_setup", "corona")
    assert one["quantities"]["pulses"] == 500
    assert one["sources"][0]["pulses"] == pytest.approx(500, rel=0.05)
    assert set(tmp_path.iterdir()) - before == {tmp_path / "a.png"}
    assert len(Image.open("a.png").getcolors(10**6)) > 20


def test_a_table_gives_what_the_same_pulses_give_as_an_export(tmp_path):
    magnitude, seconds, phase = pulses(0)
    write(tmp_path / "a.PD", magnitude, seconds, phase)
    table = np.column_stack([seconds, phase * 360, magnitude * 1e12])
    np.savetxt("b.csv", table, delimiter=",", header="time,phase,charge", comments="")
    [export], result = diagnose("a.PD").recordings, diagnose(tmp_path / "b.csv", unit="pC")

    assert result.recordings[0].probability == pytest.approx(export.probability, abs=0.01)
    for expected in ("type not confirmed", "Suggested, not diagnosed: corona", "pC", "train"):
        assert expected in result.summary()


def test_a_stores_model_answers_as_in_the_store_and_only_suggests_elsewhere(laboratory, tmp_path):
    store = laboratory / "store"
    model = current_model(Store(store).read())
    stored = by_path(store, model).iloc[-1]
    write_source(tmp_path / "new.PD", "void", 99)
    known, new = diagnose([laboratory / "archive" / stored.name, "new.PD"], store=store).recordings

    assert (known.status, known.labels) == ("pd", stored.labels)
    assert known.probability["void"] == pytest.approx(stored.p_void, abs=1e-5)
    assert (new.status, new.labels) == ("unknown", "void")
    [check] = check_setups(Store(store).read(), model)
    assert diagnose("new.PD", setup=check.setup, store=store).recordings[0].status == "pd"
    export_model(model, "m.safetensors", store=store)
    assert diagnose("new.PD", model="m.safetensors").recordings == [new]
    assert diagnose("new.PD", model="starter", store=store).model == "starter"


def test_a_file_with_no_unit_needs_one_only_for_a_model_that_reads_magnitude(laboratory, tmp_path):
    write(tmp_path / "volts.PD", *pulses(0, typical=0.02))
    result = diagnose("volts.PD")
    [one] = result.recordings
    assert (one.labels, one.unit, "--unit" in result.summary()) == ("corona", "a.u.", True)
    [refusal] = diagnose("volts.PD", store=laboratory / "store").rejected
    assert "--unit" in refusal.message
    assert "manifest" not in refusal.message


@pytest.mark.parametrize(
    ("files", "options", "message"),
    [
        ("missing.PD", {}, "no file"),
        (".", {}, "is a folder"),
        ("a.PD", {"plot": "a.PH"}, "ends in"),
        ("a.PD", {"model": "joint"}, "no store"),
        ("a.PD", {"setup": "lab"}, "Only a store"),
        ("a.PD", {"unit": "furlong"}, "unit"),
    ],
)
def test_a_slip_is_refused_with_its_cause(tmp_path, files, options, message):
    write(tmp_path / "a.PD", *pulses(0))
    with pytest.raises(PrpdError, match=message):
        diagnose(files, **options)
