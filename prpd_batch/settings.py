"""Reading a YAML file of settings into typed records, refusing every key that means nothing."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import msgspec
import yaml
from msgspec import inspect

from prpd_batch.errors import UsageError
from prpd_batch.locations import absolute, is_local

_MAX_BYTES = 2**20


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """PyYAML would keep the last of two equal keys in silence."""
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    problem = f"{key.value!r} is given twice"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def read_yaml(path: Path) -> Any:
    if path.stat().st_size > _MAX_BYTES:
        raise UsageError(f"{path} is over {_MAX_BYTES >> 20} MB, which no file of settings is.")
    try:
        with path.open("rb") as stream:
            return yaml.load(stream, _Loader)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None


def convert[T](value: object, kind: type[T], where: str) -> T:
    """`value` as a `kind`. An empty key takes its default, and one item may stand for a list."""
    try:
        tidied = _tidied({} if value is None else value, inspect.type_info(kind), where)
        return msgspec.convert(tidied, kind, strict=False)
    except msgspec.ValidationError as error:
        raise UsageError(f"{where}: {str(error).replace('`$.', '`')}.") from None


def require_known(names: Iterable[object], known: Collection[str], where: str, what: str) -> None:
    for name in names:
        if name not in known:
            nearest = get_close_matches(str(name).lower(), known, n=1, cutoff=0)
            advice = (
                f" Did you mean {nearest[0]!r}? It may be: {', '.join(known)}." if known else ""
            )
            raise UsageError(f"{where}: there is no {what} {name!r}.{advice}")


def resolve(location: str, file: Path) -> str:
    """A relative path starts at the folder of the file that names it."""
    return absolute(file.parent / Path(location).expanduser() if is_local(location) else location)


def _tidied(value: object, kind: inspect.Type, where: str) -> object:
    if isinstance(kind, inspect.Metadata):
        return _tidied(value, kind.type, where)
    if isinstance(kind, inspect.StructType | inspect.DataclassType) and isinstance(value, dict):
        fields = {field.encode_name: field.type for field in kind.fields}
        require_known(value, fields, where, "key")
        return {
            key: _tidied(item, fields[key], f"{where}, under {key}")
            for key, item in value.items()
            if item is not None
        }
    if isinstance(kind, inspect.DictType) and isinstance(value, dict):
        return {key: _tidied(item, kind.value_type, where) for key, item in value.items()}
    if isinstance(kind, inspect.CollectionType) and isinstance(value, str):
        return [value]
    return value
