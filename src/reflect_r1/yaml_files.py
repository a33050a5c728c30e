"""YAML as people write it: `1e-6` is a number, `007` is not 7, and a key that is given twice is a mistake."""

import re
from itertools import chain
from pathlib import Path
from typing import Any

import yaml

from reflect_r1.errors import UserError
from reflect_r1.files import MAX_NESTING, open_text

_MAX_CHARACTERS = 10**6
_MAX_VALUES = 100_000  # with aliases spelled out
_INT, _FLOAT = "tag:yaml.org,2002:int", "tag:yaml.org,2002:float"


class _Loader(yaml.SafeLoader):
    # PyYAML follows YAML 1.1, in which 010 is 8, 1:30 is 90 and 2027-01-04 is no text.
    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [it for it in resolvers if it[0] not in (_INT, _FLOAT, "tag:yaml.org,2002:timestamp")]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }


_Loader.add_implicit_resolver(_INT, re.compile(r"[-+]?(0|[1-9][\d_]*)$", re.ASCII), list("-+0123456789"))
_Loader.add_implicit_resolver(
    _FLOAT,
    re.compile(r"[-+]?((\d[\d_]*\.\d*|\.\d+)(e[-+]?\d+)?|\d+e[-+]?\d+|\.inf)$", re.ASCII | re.IGNORECASE),
    list("-+0123456789."),
)


def read_yaml(path: str | Path) -> dict[str, Any]:
    with open_text(path) as file:
        if len(file.read(_MAX_CHARACTERS + 1)) > _MAX_CHARACTERS:
            raise UserError(f"{path}: has over {_MAX_CHARACTERS:,} characters, so it is no file of settings.")
        file.seek(0)
        try:
            loader = _Loader(file)
            root = loader.get_single_node()
            if not isinstance(root, yaml.MappingNode):
                raise UserError(f"{path}: expected `key: value` lines.")
            _check(root, path)
            return loader.construct_document(root)
        except RecursionError:
            raise UserError(f"{path}: is nested more than {MAX_NESTING} deep.") from None
        except UserError:
            raise
        except (yaml.YAMLError, ValueError) as error:
            raise UserError(f"{path}: not valid YAML: {error}") from error


def _check(root: yaml.Node, path: str | Path) -> None:
    waiting = [(root, 0)]
    for _ in range(_MAX_VALUES):
        if not waiting:
            return
        node, depth = waiting.pop()
        if depth > MAX_NESTING:
            raise RecursionError
        if isinstance(node, yaml.MappingNode):
            lines: dict[str, int] = {}
            for key, _ in node.value:
                line = key.start_mark.line + 1
                if not isinstance(key, yaml.ScalarNode):
                    raise UserError(f"{path}, line {line}: a key must be a name. Quote text that begins with a brace.")
                if key.value in lines:
                    raise UserError(f"{path}, line {line}: `{key.value}` is already set at line {lines[key.value]}.")
                lines[key.value] = line
            waiting += [(it, depth + 1) for it in chain.from_iterable(node.value)]
        elif isinstance(node, yaml.SequenceNode):
            waiting += [(it, depth + 1) for it in node.value]
    raise UserError(f"{path}: has over {_MAX_VALUES:,} values, counting those that its aliases repeat.")


def extended(recipe: Path, values: dict[str, Any], seen: tuple[Path, ...] = ()) -> dict[str, Any]:
    """A recipe's settings, over those of the one that it `extends`."""
    if "extends" not in values:
        return values
    if recipe.resolve() in seen:
        raise UserError(f"{recipe}: `extends` goes in a circle.")
    base = recipe.parent / str(values.pop("extends"))
    return extended(base, read_yaml(base), (*seen, recipe.resolve())) | values


class _Dumper(yaml.SafeDumper):
    """Quotes any text that either kind of loader would take for something else."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [*resolvers, *_Loader.yaml_implicit_resolvers[first]]
        for first, resolvers in yaml.SafeDumper.yaml_implicit_resolvers.items()
    }


def as_yaml(content: dict[str, Any]) -> str:
    return yaml.dump(content, Dumper=_Dumper, sort_keys=False, allow_unicode=True)
