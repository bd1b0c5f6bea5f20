import json
import re
from pathlib import Path

import pytest

import prpd_batch
from prpd_batch import PrpdError
from prpd_batch.store.repository import FORMAT_VERSION, Store
from tests.exports import write_fleet

SCHEMA = Path(__file__).with_name("schema.json")


def test_the_schema_is_the_committed_one(trained, tmp_path):
    """A change here needs a new format version and a migration, unless it only adds."""
    found = {}
    for path, node in Store(trained).read().group("").members(max_depth=None):
        is_free = "/weights/" in path or path.startswith(("reports", "derived"))
        if hasattr(node, "dtype") and not is_free:
            name = re.sub(r"superposed-\w+", "<id>", path)
            dims = ", ".join(node.metadata.dimension_names)
            choices = node.attrs.get("choices", "")
            found[name] = f"{node.dtype}({dims}) {node.attrs.get('units', '')}{choices}".strip()
    actual = tmp_path / "schema.json"
    actual.write_text(json.dumps(found, indent=1, sort_keys=True) + "\n")
    assert found == json.loads(SCHEMA.read_text()), f"the new schema is in {actual}"


def test_a_store_of_a_newer_format_is_refused_with_advice(archive, store):
    prpd_batch.ingest(write_fleet(archive, 1), store=store)
    Store(store).write("Upgrade", lambda s: s.set_attrs("", {"format_version": FORMAT_VERSION + 1}))
    with pytest.raises(PrpdError, match="Upgrade prpd-batch"):
        prpd_batch.open_store(store)


def test_a_folder_of_other_files_does_not_become_a_store(archive):
    with pytest.raises(PrpdError, match="other files"):
        prpd_batch.ingest(write_fleet(archive, 2), store=archive / "bay0")
