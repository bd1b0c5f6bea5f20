"""Bringing a store of format 1 to the present format, in one commit."""

from prpd_batch.store.checksums import CHECKSUM
from prpd_batch.store.images import Images
from prpd_batch.store.patterns import add_timed_images
from prpd_batch.store.snapshot import Snapshot

FORMAT_VERSION = 2
_OUTDATED = "alarms/conditions"  # now under `derived`, where the next update makes it


def migrate(snapshot: Snapshot) -> None:
    if snapshot.format_version == 1:
        if snapshot.group(_OUTDATED) is not None:
            del snapshot.require_group("")[_OUTDATED]
        for path in snapshot.array_paths():
            _add_checksums(snapshot, path)
        add_timed_images(snapshot)
        snapshot.set_attrs("", {"format_version": FORMAT_VERSION})
        snapshot.forget()


def _add_checksums(snapshot: Snapshot, path: str) -> None:
    """What does not decode is given no checksum, so that it is still found to be damaged."""
    [metadata] = snapshot.metadata([path])
    stack = Images.at(snapshot, path)
    for chunk in snapshot.chunks([path]):
        if stack:
            stack.write_shard(
                snapshot, chunk.position[0], stack.salvage(snapshot, chunk.position[0])
            )
        elif snapshot.is_whole(chunk):
            snapshot.write_chunks({chunk.key: snapshot.read_chunk(chunk.key) or b""})
    sharding = metadata["codecs"][0].get("configuration")
    for codecs in [sharding["codecs"], sharding["index_codecs"]] if stack else [metadata["codecs"]]:
        codecs.append(CHECKSUM.to_dict())
    snapshot.set_metadata({path: metadata})
