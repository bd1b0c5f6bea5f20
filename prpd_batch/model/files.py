"""A model as one safetensors file: its weights, its card, and the hashes of what it learnt from."""

import re
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec
import numpy as np
import xxhash
from msgspec.structs import replace
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from prpd_batch.errors import PrpdError, UsageError
from prpd_batch.learn.kinds import (
    KINDS,
    MAX_CLASSES,
    STARTER_FILE,
    SuperposedDesign,
    build_model,
    default_design,
)
from prpd_batch.learn.superposed.graphs import Layout, layout_of, runs_as_graphs, weights_layout
from prpd_batch.locations import replacing
from prpd_batch.model.card import Card, load_card, parse_card
from prpd_batch.model.loaded import LoadedModel
from prpd_batch.pd.inputs import BINARY_SIZE, LOG_PHASE_BINS, LOG_ROWS, Inputs
from prpd_batch.pd.labels import NO_PD

if TYPE_CHECKING:
    from prpd_batch.store.snapshot import Snapshot

SUFFIX = ".safetensors"
# The largest that `train` makes, a baseline of 32 classes, takes under 400 MB.
MAX_BYTES = 2**29
_ROLES, _HASH_BYTES = ("train", "validation"), 16


class ModelFile(NamedTuple):
    card: Card
    weights: dict[str, NDArray[Any]]
    # By role. Hashes name nothing, and let any store tell what the model has seen.
    hashes: dict[str, list[str]]

    @staticmethod
    def from_store(snapshot: "Snapshot", model_id: str) -> "ModelFile":
        """Without the names of groups, which are often those of assets."""
        from prpd_batch.store.models import read_split, read_weights

        card, split = load_card(snapshot, model_id), read_split(snapshot, model_id)
        hashes = {role: sorted(split["hash"][split["role"] == role]) for role in _ROLES}
        return ModelFile(replace(card, leaky_groups=()), read_weights(snapshot, model_id), hashes)

    def add_to(self, snapshot: "Snapshot") -> str:
        """Save it in the store, unless it is there already. Returns its id there."""
        import pandas

        from prpd_batch.store.models import model_ids, save_model

        model_id, known = self.card.id, model_ids(snapshot)
        own = _digest(repr((self.card.classes, self.card.design)), self.weights)
        if model_id in known:
            card, weights, _ = self.from_store(snapshot, model_id)
            # The same data and seed give the same id, but other weights on other hardware.
            if _digest(repr((card.classes, card.design)), weights) != own:
                model_id = f"{self.card.kind}-{own[:10]}"
        if model_id not in known:
            rows = [(one, "", role) for role, hashes in self.hashes.items() for one in hashes]
            split = pandas.DataFrame(rows, columns=["hash", "group", "role"])
            save_model(snapshot, model_id, self.card.attrs(), self.weights, split)
        return model_id

    def write(self, path: Path) -> None:
        tensors = self.weights | {
            f"split.{role}": np.frombuffer(bytes.fromhex("".join(self.hashes.get(role, ()))), "u1")
            for role in _ROLES
        }
        card = msgspec.json.encode(self.card).decode()
        with replacing(path) as draft:
            draft.write_bytes(save(tensors, {"card": card, "digest": _digest(card, tensors)}))


def read_model_file(path: Path) -> ModelFile:
    """Whole, but not yet shown to work: `load_model_file` does that."""
    if not path.is_file():
        raise UsageError(f"There is no model file at {path}.")
    if (size := path.stat().st_size) > MAX_BYTES:
        raise PrpdError(
            f"{path} is too large to be a model: {size >> 20:,} MB, and the limit is "
            f"{MAX_BYTES >> 20} MB. Is it the file that `prpd-batch models export` wrote?"
        )
    try:
        with safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            if "card" not in metadata:
                raise _refused(path, "it has no card, so another program made it")
            attrs = msgspec.json.decode(metadata["card"], type=dict[str, Any])
            card = parse_card(attrs, str(path))
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, msgspec.DecodeError, TypeError, AttributeError) as error:
        raise _refused(path, f"it is damaged, cut short or not safetensors ({error})") from None
    if not all(np.isfinite(values).all() for values in tensors.values()):
        raise _refused(path, "some of its weights are not finite numbers")
    if _digest(metadata["card"], tensors) != metadata.get("digest"):
        raise _refused(path, "it is damaged: its content does not match its checksum")
    packed = {role: tensors.pop(f"split.{role}", np.empty(0)).tobytes() for role in _ROLES}
    hashes = {role: data.hex(" ", -_HASH_BYTES).split() for role, data in packed.items()}
    return ModelFile(card, tensors, hashes)


@cache
def load_starter() -> LoadedModel:
    card, weights, _ = read_model_file(STARTER_FILE)
    return LoadedModel(card, weights)


def load_model_file(path: Path) -> tuple[ModelFile, LoadedModel]:
    """Refuses a file whose card and weights do not make a working model."""
    file = read_model_file(path)
    card, sources = file.card, list(file.card.sources)
    if card.kind not in KINDS or type(card.design) is not type(default_design(card.kind)):
        raise _refused(path, f"this program has no such kind of model as {card.kind!r}")
    if not re.fullmatch(r"[a-z]+(-\w{1,32})?", card.id, re.ASCII):
        raise _refused(path, f"{card.id!r} is not a model's id")
    plain = all(
        name.isprintable() and name not in ("", NO_PD) and "+" not in name for name in sources
    )
    if (
        not plain
        or card.classes != (*sorted(set(sources)), NO_PD)
        or not 0 < len(sources) <= MAX_CLASSES
    ):
        raise _refused(path, "its classes are not a list of sources and then `none`")
    if _expected_layout(card) != layout_of(file.weights):
        raise _refused(path, "its weights are not those of the network that its card describes")
    model = LoadedModel(card, file.weights)
    if not np.isfinite(model.predict(_probe()).probability).all():
        raise _refused(path, "its answers are not finite numbers")
    return file, model


def _expected_layout(card: Card) -> Layout:
    if isinstance(card.design, SuperposedDesign) and runs_as_graphs(card.design):
        return weights_layout(card.design, len(card.classes))
    import torch

    with torch.device("meta"):  # takes no memory, whatever sizes the card claims
        return layout_of(build_model(card.kind, card.classes, card.design).state_dict())


def _probe() -> Inputs:
    binary = np.eye(BINARY_SIZE, dtype=np.uint8)[None]
    log_counts = np.eye(LOG_ROWS, LOG_PHASE_BINS, dtype=np.uint32)[None]
    zero = np.zeros(1, np.int32)
    return Inputs(binary, log_counts, zero, zero.astype(np.int64), zero, np.ones(1))


def _digest(text: str, tensors: dict[str, NDArray[Any]]) -> str:
    digest = xxhash.xxh3_128(text.encode())
    for name in sorted(tensors):
        digest.update(name.encode() + tensors[name].tobytes())
    return digest.hexdigest()


def _refused(path: Path, cause: str) -> PrpdError:
    return PrpdError(
        f"{path} is not a usable model: {cause}. "
        "Copy it again, or make another with `prpd-batch models export`."
    )
