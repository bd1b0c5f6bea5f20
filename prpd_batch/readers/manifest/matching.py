"""Which rows of the manifest speak for which recording, and which of them wins."""

import re
import unicodedata
from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import accumulate
from typing import Any

from prpd_batch.errors import UsageError
from prpd_batch.readers.manifest.rows import Row
from prpd_batch.readers.protocol import FileSet

_MAX_NOTES, _MANY_GLOBS = 20, 16
_WILDCARD = re.compile(r"[*?\[]")
_ABSOLUTE = re.compile(r"/|\w:/|\w+://")

# How specific a row is: the folders that it spells out, then the rest of its literal text.
type Rank = tuple[int, int]
_ONE_RECORDING: Rank = (1_000_000, 0)


def match(
    name: str, rows: list[Row], file_sets: Sequence[FileSet]
) -> tuple[list[dict[str, Any]], list[str]]:
    """Each recording's values, by column from its most specific row, and notes on unused rows."""
    index = _Index(file_sets, [row.path for row in rows if _WILDCARD.search(row.path)])
    ranked: dict[Rank, list[tuple[Row, list[int]]]] = {}
    notes = []
    for row in rows:
        rank, hits = index.find(row.path)
        if hits:
            ranked.setdefault(rank, []).append((row, hits))
        elif row.path and not row.path.startswith("#"):
            notes.append(f"{name} row {row.number}: '{row.path}' matches no file to ingest.")
        elif row.values and not row.path:
            notes.append(f"{name} row {row.number} has no path and was ignored. Use * for all.")
    if len(notes) > _MAX_NOTES:
        notes[_MAX_NOTES:] = [f"{name}: {len(notes) - _MAX_NOTES:,} more rows match no file."]

    said: list[dict[str, Any]] = [{}] * len(file_sets)  # shared, so never changed in place
    for rank in sorted(ranked):
        equals: dict[int, tuple[Row, ...]] = {}
        for row, hits in ranked[rank]:
            for hit in hits:
                rivals = equals.get(hit, ())
                if rivals and not _adds_something(name, row, rivals, file_sets[hit]):
                    continue
                equals[hit] = (*rivals, row)
                said[hit] = said[hit] | row.values if said[hit] else row.values
    return said, notes


def _adds_something(name: str, row: Row, rivals: tuple[Row, ...], file_set: FileSet) -> bool:
    """Whether `row` says more than equally specific rows have. It may not contradict them."""
    for rival in rivals:
        for column in sorted(row.values.keys() & rival.values.keys()):
            if row.values[column] != rival.values[column]:
                raise UsageError(
                    f"{name} rows {rival.number} and {row.number} disagree on the {column} of "
                    f"{file_set.path}, and neither is more specific. Correct or remove one."
                )
    return bool(set(row.values).difference(*(rival.values for rival in rivals)))


def _fold(path: str) -> str:
    return path.lower() if path.isascii() else unicodedata.normalize("NFC", path).casefold()


def _stem(path: str) -> str:
    return path.rpartition(".")[0]


def _literals(pattern: str) -> list[str]:
    return [text for text in re.split(r"\[.*\]|[*?/\[]", pattern) if text not in ("", ".")]


def _matches(parts: list[str], names: list[str]) -> bool:
    """Whether a glob's parts match the start of a path. No pattern makes it backtrack far."""
    reached = {0}
    for part in parts:
        if part == "**":
            reached = set(range(min(reached), len(names) + 1))
        else:
            reached = {at + 1 for at in reached if names[at:] and fnmatchcase(names[at], part)}
        if not reached:
            return False
    return True


class _Index:
    """The recordings by path, whatever the letter case. Only the look-ups in use are built."""

    def __init__(self, file_sets: Sequence[FileSet], globs: list[str]) -> None:
        self._file_sets, self._globs = file_sets, globs
        self._by_stem: dict[str, list[int]] = {}
        for number, file_set in enumerate(file_sets):
            for stem in {_fold(_stem(file.path)) for file in file_set.files}:
                self._by_stem.setdefault(stem, []).append(number)

    @cached_property
    def _sorted(self) -> list[tuple[str, int]]:
        numbered = enumerate(self._file_sets)
        return sorted((_fold(file.path), n) for n, file_set in numbered for file in file_set.files)

    @cached_property
    def _folders(self) -> set[str]:
        leaves = {stem.rpartition("/")[0] for stem in self._by_stem}
        return {folder for leaf in leaves for folder in accumulate(leaf.split("/"), "{}/{}".format)}

    @cached_property
    def _stems_by_name(self) -> dict[str, list[str]]:
        stems: dict[str, list[str]] = {}
        for stem in self._by_stem:
            stems.setdefault(stem.rpartition("/")[2], []).append(stem)
        return stems

    def find(self, written: str) -> tuple[Rank, list[int]]:
        if hits := self._recording(written):
            return _ONE_RECORDING, hits
        if not written:
            return (0, 0), []
        written = written.strip('"').replace("\\", "/")
        parts = [part for part in written.split("/") if part not in ("", ".")]
        # The root's own place is not known here, so an absolute path is matched by its end.
        starts = range(len(parts) or 1) if _ABSOLUTE.match(written) else [0]
        for start in starts:
            path = "/".join(parts[start:])
            if hits := self._recording(path):
                return _ONE_RECORDING, hits
            if hits := self._folder(path):
                return (len(parts) - start, 0), hits
            if _WILDCARD.search(path) and (hits := self._glob(_fold(path))):
                folders = _WILDCARD.split(path)[0].count("/")
                literal = re.sub(r"\[.*?\]|[*?]", "", path.split("/", folders)[-1])
                return (folders, 1 + len(literal)), hits
        return _ONE_RECORDING, self._only_one_named(written)

    def _recording(self, path: str) -> list[int]:
        """The recordings with a file of this path, else with this stem."""
        key = _fold(path)
        hits = self._by_stem.get(_stem(key), [])
        if len(hits) == 1 and self._file_sets[hits[0]].files[0].path == path:
            return hits
        hits = [n for n in hits if any(_fold(f.path) == key for f in self._file_sets[n].files)]
        if not hits and key in self._by_stem and key not in self._folders:
            hits = self._by_stem[key]
        return self._prefer_case(hits, _stem(path))

    def _only_one_named(self, name: str) -> list[int]:
        for stem, suffix in ((name, ""), (_stem(name), name[len(_stem(name)) :])):
            if len(stems := self._stems_by_name.get(_fold(stem), [])) == 1:
                return self._recording(stems[0] + suffix)
        return []

    def _folder(self, path: str) -> list[int]:
        if not path:
            return list(range(len(self._file_sets)))
        hits = dict.fromkeys(self._sorted[at][1] for at in self._starting_with(_fold(path) + "/"))
        return self._prefer_case(list(hits), path + "/")

    def _glob(self, pattern: str) -> list[int]:
        """As in .gitignore: a pattern with no slash applies at any depth, and to whole folders."""
        pattern = re.sub(r"(?<=[^/])\*\*+", "*", re.sub(r"\*\*+(?=[^/])", "**/*", pattern))
        parts = (pattern if "/" in pattern else f"**/{pattern}").split("/")
        candidates = self._starting_with(_WILDCARD.split(pattern)[0] if "/" in pattern else "")
        holders = [self._holding[text] for text in _literals(pattern) if text in self._holding]
        choices: list[Sequence[int]] = [candidates, *holders]
        fewest = min(choices, key=len)
        paths = (self._sorted[at] for at in fewest)
        return list(dict.fromkeys(n for path, n in paths if _matches(parts, path.split("/"))))

    @cached_property
    def _holding(self) -> dict[str, list[int]]:
        """For the rarest literal text of each glob, the paths that hold it, found in one pass."""
        literals = [_literals(_fold(glob.replace("\\", "/"))) for glob in self._globs]
        uses = Counter(text for texts in literals for text in set(texts))
        rarest = (
            min(texts, key=lambda text: (uses[text], -len(text))) for texts in literals if texts
        )
        holding: dict[str, list[int]] = {text: [] for text in rarest}
        if len(holding) < _MANY_GLOBS:
            return {}
        lengths = {len(text) for text in holding}
        for at, (path, _) in enumerate(self._sorted):
            pieces = {
                path[start : start + n] for n in lengths for start in range(len(path) - n + 1)
            }
            for text in filter(holding.__contains__, pieces):
                holding[text].append(at)
        return holding

    def _starting_with(self, prefix: str) -> range:
        first, last = (bisect_left(self._sorted, (prefix + end,)) for end in ("", "\U0010ffff"))
        return range(first, last)

    def _prefer_case(self, hits: list[int], prefix: str) -> list[int]:
        """Where the archive has both `Bay1` and `bay1`, a row means the one that it spells."""
        return [n for n in hits if self._file_sets[n].path.startswith(prefix)] or hits
