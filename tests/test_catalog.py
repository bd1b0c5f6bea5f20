from pathlib import Path

import intake
import msgspec
import pytest

from prpd_batch import init
from prpd_batch.catalog import load_catalog, store_location, using_site
from prpd_batch.errors import UsageError
from prpd_batch.store.repository import Store


def write(settings, folder=Path()):
    folder.mkdir(exist_ok=True)
    (folder / "catalog.yaml").write_text(f"version: 2\nmetadata:\n  prpd_batch: {settings}\n")


def test_the_store_is_the_flags_then_the_catalogs_then_the_default(tmp_path):
    assert store_location(None) == str(tmp_path / "prpd-store")
    write("{store: 's3://bucket/pd'}")
    assert (store_location(None), store_location("mine")) == ("s3://bucket/pd", "mine")


def test_relative_paths_start_at_the_file(tmp_path):
    write("{store: ../pd, archives: share, report: }", tmp_path / "site")
    with using_site("site"):
        catalog = load_catalog()
    places = [catalog.store, *catalog.archives, catalog.report]
    assert places == [str(tmp_path / name) for name in ("pd", "site/share", "site/report")]


def test_media_add_to_the_defaults_and_an_empty_list_means_anywhere():
    write("{media: {Spacer: SF6, point_oil: []}}")
    media = load_catalog().media
    assert (media["spacer"], media["particle_oil"]) == (("sf6",), ("oil",))
    assert not {"point_oil", "corona_air"} & set(media)


def test_the_catalog_that_init_writes_shows_the_defaults():
    defaults = load_catalog()
    init()
    assert msgspec.structs.replace(load_catalog(), archives=()) == defaults


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("metadata: {prpd_batch: {archivs: [a]}}", "no key 'archivs'. Did you mean 'archives'"),
        ("metadata: {prpd-batch: {store: a}}", "Did you mean 'prpd_batch'"),
        ("metdata: {}", "Did you mean 'metadata'"),
        ("store: a", "go under metadata.prpd_batch"),
        ("metadata: {prpd_batch: {store: [a]}}", "Expected `str`, got `array` - at `store`"),
        ("metadata: {prpd_batch: {store: a, store: b}}", "'store' is given twice"),
        ("metadata: {", "not valid YAML"),
        ("- a list", "Expected `object`"),
    ],
)
def test_a_wrong_catalog_is_refused(text, message):
    Path("catalog.yaml").write_text(text)
    with pytest.raises(UsageError, match=f"catalog.yaml.*{message}"):
        store_location(None)


def test_init_names_the_archive_and_the_store_and_replaces_nothing(tmp_path):
    site = init("site", archive="Süd #1: [old]", store="site/data/pd")
    assert {"workflows/nightly.yaml", "cluster/Dockerfile"} < set(site.written)
    moved = Path("site").rename("moved")
    catalog = load_catalog(moved / "catalog.yaml")
    assert catalog.archives == (str(tmp_path / "Süd #1: [old]"),)
    assert catalog.store == str(tmp_path / "moved/data/pd")

    (moved / "cluster/Dockerfile").unlink()
    assert init(moved).written == ["cluster/Dockerfile"]
    assert load_catalog(moved / "catalog.yaml") == catalog


def test_intake_opens_the_store_that_the_catalog_names():
    init("site", store="elsewhere")
    Store("elsewhere", create=True)
    catalog = intake.from_yaml_file("site/catalog.yaml")
    assert catalog["patterns"].read()["counts"].shape == (0, 400, 500)
    assert "hash" in catalog["recordings"].read()
    assert "patterns" in catalog["store"].read().children
