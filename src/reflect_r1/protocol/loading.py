"""Protocols in YAML: built in, written by a user, or stored with a checkpoint."""

from collections.abc import Callable, Sequence
from functools import reduce
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from reflect_r1.errors import UserError, describe, suggestion
from reflect_r1.files import write_whole
from reflect_r1.protocol.stages import Protocol
from reflect_r1.yaml_files import as_yaml, read_yaml

BUILTIN = Path(__file__).parent / "builtin"
CHECKPOINT_FILE = "protocol.yaml"
_CHECKPOINT = "checkpoint"

ProtocolSource = str | Path | Sequence[str | Path] | Protocol


def load_protocol(source: ProtocolSource, stored: Callable[[], str | None] = lambda: None) -> Protocol:
    """Load a built-in protocol by name, or a YAML file.

    `extends: checkpoint` stands for the file that `stored` finds, or else for `paper`. Given several sources, it
    stands in each later one for those before it.
    """
    if isinstance(source, Protocol):
        return source
    paths = [_locate(str(it), Path()) for it in ([source] if isinstance(source, str | Path) else source)]
    layers: list[Path] = []
    for path in paths:
        chain = _chain(path)
        if _extends_checkpoint(chain):
            layers = layers or _chain(_locate(stored() or "paper", Path()))
        elif layers:
            raise UserError(f"{path}: cannot follow another protocol, because it does not extend `checkpoint`.")
        layers += chain
    try:
        return Protocol.model_validate(reduce(_lay_over, layers, dict[str, Any]()))
    except ValidationError as error:
        raise UserError(f"{' + '.join(map(str, paths))}: {describe(error)}") from error


def extends_checkpoint(source: str) -> bool:
    """Whether it is a layer to put over another protocol, and not a whole one."""
    return _extends_checkpoint(_chain(_locate(source, Path())))


def save_protocol(protocol: Protocol, folder: str | Path) -> None:
    """Write out every setting, so that a checkpoint depends on no other file and on no default."""
    with write_whole(Path(folder) / CHECKPOINT_FILE) as file:
        file.write(as_yaml(protocol.model_dump(mode="json")))


def _locate(source: str, folder: Path) -> Path:
    builtin = {path.stem: path for path in sorted(BUILTIN.glob("*.yaml"))}
    path = builtin.get(source, folder / source)
    if not path.is_file():
        raise UserError(f"{path}: no such protocol file. The built-in protocols are {', '.join(builtin)}.")
    return path


def _chain(path: Path, seen: tuple[Path, ...] = ()) -> list[Path]:
    """The files that a protocol extends, and last its own."""
    if path.resolve() in seen:
        raise UserError(f"{path}: `extends` goes in a circle.")
    base = str(read_yaml(path).get("extends", _CHECKPOINT))
    return [path] if base == _CHECKPOINT else [*_chain(_locate(base, path.parent), (*seen, path.resolve())), path]


def _extends_checkpoint(chain: list[Path]) -> bool:
    return "extends" in read_yaml(chain[0])


def _lay_over(base: dict[str, Any], path: Path) -> dict[str, Any]:
    own = read_yaml(path)
    own.pop("extends", None)
    replaced = own.pop("replaces", [])
    if not isinstance(replaced, list) or not all(isinstance(key, str) and key in own for key in replaced):
        raise UserError(f"{path}: `replaces` must list settings of this file, as in [stages, prompts].")
    if isinstance(own.get("prompts"), str):
        own["prompts"] = read_yaml(path.parent / own["prompts"])
        replaced.append("prompts")
    return _merge({key: value for key, value in base.items() if key not in replaced}, own, path)


def _merge(base: dict[str, Any], changes: dict[str, Any], path: Path) -> dict[str, Any]:
    merged = dict(base)
    for key, value in changes.items():
        if value is None:
            # Removing what is not there is allowed, since a layer may be put over a protocol that already has it.
            if key not in merged and (hint := suggestion(key, merged, likeness=0.85)):
                raise UserError(f"{path}: there is no `{key}` to remove.{hint}")
            merged.pop(key, None)
        elif isinstance(value, dict) and isinstance(merged.get(key), dict):
            merged[key] = _merge(merged[key], value, path)
        else:
            merged[key] = value
    return merged
