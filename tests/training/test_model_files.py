import json
import shutil

import numpy as np
import pytest
from msgspec.structs import replace
from safetensors.numpy import save_file

import prpd_batch
from prpd_batch import PrpdError
from prpd_batch.jobs.models import export_model, import_model, models
from prpd_batch.learn.kinds import STARTER_FILE, PaperDesign, SuperposedDesign
from prpd_batch.model.card import CARD_VERSION
from prpd_batch.model.files import MAX_BYTES, read_model_file
from prpd_batch.store.repository import Store
from tests.exports import run
from tests.training.test_starter import by_path


def test_a_model_gives_the_same_answers_in_another_store_and_names_nothing(laboratory, tmp_path):
    home, file = shutil.copytree(laboratory / "store", tmp_path / "home"), "m.safetensors"
    model = prpd_batch.score(store=home).model
    Store(home).write("Leak", lambda s: s.set_attrs(f"models/{model}", {"leaky_groups": ["bay4"]}))
    done = run("models", "--store", home, "export", "superposed", file, "--json")
    assert json.loads(done.stdout)["model"] == model
    content = (tmp_path / file).read_bytes()
    assert not [name for name in (b"bay1", b"bay4", b".PD", bytes(laboratory)) if name in content]

    prpd_batch.ingest(shutil.copytree(laboratory / "archive", tmp_path / "theirs"), store="away")
    prpd_batch.score(store="away")
    imported = import_model(file, store="away")

    assert (imported.added, imported.model, imported.current) == (True, model, model)
    ours, theirs = (by_path(store, model).drop(columns="scored") for store in (home, "away"))
    assert theirs.equals(ours)
    assert not import_model(file, store="away").added
    listed = models(store="away")
    assert [(one.id, one.current) for one in listed.models] == [("starter", False), (model, True)]
    assert "learnt from 12" in listed.summary()


def test_other_weights_under_a_known_id_are_kept_apart(tmp_path, store):
    export_model("starter", "a.safetensors")
    other = read_model_file(STARTER_FILE)
    other.weights["temperature"] *= 2
    other.write(tmp_path / "b.safetensors")
    first, second = (import_model(f"{name}.safetensors", store=store).model for name in "ab")
    assert (first, second.partition("-")[0]) == ("starter", "superposed")


def test_an_export_never_overwrites_another_kind_of_file(tmp_path):
    with pytest.raises(PrpdError, match=r"ends in \.safetensors"):
        export_model("starter", "manifest.csv")


def with_card(**changes):
    def make(path):
        file = read_model_file(STARTER_FILE)
        file._replace(card=replace(file.card, **changes)).write(path)

    return make


def with_weight(name, values):
    def make(path):
        file = read_model_file(STARTER_FILE)
        file._replace(weights=file.weights | {name: np.array(values, np.float32)}).write(path)

    return make


def flipped(path):
    content = bytearray(STARTER_FILE.read_bytes())
    content[-50_000] ^= 1
    path.write_bytes(content)


def oversized(path):
    with path.open("wb") as file:
        file.truncate(MAX_BYTES + 1)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda path: None, "no model file"),
        (lambda path: path.write_bytes(b""), "damaged"),
        (lambda path: path.write_bytes(STARTER_FILE.read_bytes()[:-9]), "cut short"),
        (lambda path: save_file({"w": np.ones(1)}, path), "another program"),
        (flipped, "checksum"),
        (oversized, "too large"),
        (with_card(card_version=CARD_VERSION + 1), "Upgrade prpd-batch"),
        (with_card(kind="transformer"), "no such kind"),
        (with_card(design=PaperDesign()), "no such kind"),
        (with_card(id="../recordings"), "not a model's id"),
        (with_card(classes=("a", "a", "b", "c", "d", "none")), "classes"),
        (with_card(preprocessing="other"), "preprocessing"),
        (with_card(design=SuperposedDesign(channels=(10**6,) * 3)), "damaged card"),
        (with_card(design=SuperposedDesign(channels=(512,) * 3)), "not those of the network"),
        (with_weight("spare", [0]), "not those of the network"),
        (with_weight("temperature", [np.nan]), "weights are not finite"),
        (with_weight("temperature", [0]), "answers are not finite"),
    ],
)
def test_a_file_that_is_no_working_model_is_refused(tmp_path, store, make, message):
    make(tmp_path / "m.safetensors")
    with pytest.raises(PrpdError, match=message):
        import_model("m.safetensors", store=store)
    assert not store.exists() or not Store(store).read().children("models")
