"""Which rows of the manifest speak for which recording, and which of them wins."""

import re
import unicodedata
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import cached_property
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
# The ways to read a row's path, of which the first that fits anything in the archive counts:
# the leading folders that are dropped, what the rest is, and whether its letter case differs.
type Way = tuple[int, int, bool]
_FILE, _FOLDER, _STEM, _GLOB, _NAME = range(5)
_ANYWHERE = 1_000_000
# By a row's number, its way and how many different stems that fits.
type Fits = dict[int, tuple[Way, int]]


def fits(rows: list[Row], file_sets: Sequence[FileSet]) -> Fits:
    """How the rows fit these recordings, which may be a part of the archive."""
    index = _Index(file_sets, rows)
    best = ((row.number, next(index.find(row.path), None)) for row in rows)
    return {number: (found[0], index.stems(found[2])) for number, found in best if found}


def best_fits(parts: Iterable[Fits]) -> Fits:
    """How the rows fit a whole archive."""
    best: Fits = {}
    for part in parts:
        for number, (way, stems) in part.items():
            known, others = best.get(number, (way, 0))
            if way <= known:
                best[number] = way, stems + others * (way == known)
    return best


def match(
    name: str, rows: list[Row], file_sets: Sequence[FileSet], whole: Fits | None
) -> tuple[list[dict[str, Any]], list[str]]:
    """Each recording's values, by column from its most specific row, and notes on unused rows.

    If the recordings are a part of an archive, `whole` is how the rows fit all of it.
    """
    index = _Index(file_sets, rows)
    ranked: dict[Rank, list[tuple[Row, list[int]]]] = {}
    notes = []
    for row in rows:
        way, rank, hits = next(index.find(row.path), (None, (0, 0), []))
        best, stems = (
            (way, index.stems(hits)) if whole is None else whole.get(row.number, (None, 0))
        )
        if best and (best[1] != _NAME or stems == 1):  # a bare name must be of one recording
            if way == best:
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

    def __init__(self, file_sets: Sequence[FileSet], rows: list[Row]) -> None:
        self._file_sets, self._rows = file_sets, rows
        self._by_stem: dict[str, list[int]] = {}
        for number, file_set in enumerate(file_sets):
            for stem in {_fold(_stem(file.path)) for file in file_set.files}:
                self._by_stem.setdefault(stem, []).append(number)

    @cached_property
    def _sorted(self) -> list[tuple[str, int]]:
        numbered = enumerate(self._file_sets)
        return sorted((_fold(file.path), n) for n, file_set in numbered for file in file_set.files)

    @cached_property
    def _stems_by_name(self) -> dict[str, list[str]]:
        stems: dict[str, list[str]] = {}
        for stem in self._by_stem:
            stems.setdefault(stem.rpartition("/")[2], []).append(stem)
        return stems

    def find(self, written: str) -> Iterator[tuple[Way, Rank, list[int]]]:
        """Each way in which a row's path fits some recordings, the best first."""
        if not written:
            return
        yield from self._spelt(written, -1, _FILE, _ONE_RECORDING, self._with_file(written))
        written = written.strip('"').replace("\\", "/")
        parts = [part for part in written.split("/") if part not in ("", ".")]
        # The root's own place is not known here, so an absolute path is matched by its end.
        for start in range(len(parts) or 1) if _ABSOLUTE.match(written) else [0]:
            path, folders = "/".join(parts[start:]), len(parts) - start
            yield from self._spelt(path, start, _FILE, _ONE_RECORDING, self._with_file(path))
            yield from self._spelt(path, start, _FOLDER, (folders, 0), self._folder(path))
            yield from self._spelt(path, start, _STEM, _ONE_RECORDING, self._with_stem(path))
            if _WILDCARD.search(path) and (hits := self._glob(_fold(path))):
                folders = _WILDCARD.split(path)[0].count("/")
                literal = re.sub(r"\[.*?\]|[*?]", "", path.split("/", folders)[-1])
                yield (start, _GLOB, False), (folders, 1 + len(literal)), hits
        for way, stem in enumerate((written, _stem(written))):
            paths = [
                whole + written[len(stem) :] for whole in self._stems_by_name.get(_fold(stem), [])
            ]
            if hits := [
                n for path in paths for n in self._with_file(path) or self._with_stem(path)
            ]:
                yield (_ANYWHERE + way, _NAME, False), _ONE_RECORDING, hits

    def stems(self, hits: list[int]) -> int:
        """How many different ones these recordings have: 0, 1, or more."""
        return len({_fold(_stem(self._file_sets[n].path)) for n in hits[:1] + hits[-1:]})

    def _spelt(
        self, path: str, start: int, kind: int, rank: Rank, hits: list[int]
    ) -> Iterator[tuple[Way, Rank, list[int]]]:
        """Where the archive has both `Bay1` and `bay1`, a row means the one that it spells."""
        if hits:
            prefix = path and f"{path}/" if kind == _FOLDER else _stem(path)
            exact = [n for n in hits if self._file_sets[n].path.startswith(prefix)]
            yield (start, kind, not exact), rank, exact or hits

    def _with_file(self, path: str) -> list[int]:
        key = _fold(path)
        hits = self._by_stem.get(_stem(key), [])
        if len(hits) == 1 and self._file_sets[hits[0]].files[0].path == path:
            return hits
        return [n for n in hits if any(_fold(f.path) == key for f in self._file_sets[n].files)]

    def _with_stem(self, path: str) -> list[int]:
        return self._by_stem.get(_fold(path), [])

    def _folder(self, path: str) -> list[int]:
        if not path:
            return list(range(len(self._file_sets)))
        hits = (self._sorted[at][1] for at in self._starting_with(_fold(path) + "/"))
        return list(dict.fromkeys(hits))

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
        globs = (row.path for row in self._rows if _WILDCARD.search(row.path))
        literals = [_literals(_fold(glob.replace("\\", "/"))) for glob in globs]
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
