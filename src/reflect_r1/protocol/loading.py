"""Protocols in YAML: built in, written by a user, or stored with a checkpoint."""

from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from reflect_r1.errors import UserError, describe
from reflect_r1.files import open_text, write_whole
from reflect_r1.protocol.stages import Protocol

BUILTIN = Path(__file__).parent / "builtin"
CHECKPOINT_FILE = "protocol.yaml"


def load_protocol(source: str | Path | Protocol) -> Protocol:
    """Load a built-in protocol by name, or a YAML file."""
    if isinstance(source, Protocol):
        return source
    path = _locate(str(source), Path())
    try:
        return Protocol.model_validate(_expand(path))
    except ValidationError as error:
        raise UserError(f"{path}: {describe(error)}.") from error


def save_protocol(protocol: Protocol, folder: str | Path) -> None:
    """Write out every setting, so that a checkpoint depends on no other file and on no default."""
    with write_whole(Path(folder) / CHECKPOINT_FILE) as file:
        yaml.safe_dump(protocol.model_dump(mode="json"), file, sort_keys=False, allow_unicode=True)


def read_yaml(path: str | Path) -> dict[str, Any]:
    with open_text(path) as file:
        try:
            content = yaml.safe_load(file)
        except yaml.YAMLError as error:
            raise UserError(f"{path}: not valid YAML: {error}") from error
    if not isinstance(content, dict):
        raise UserError(f"{path}: expected `key: value` lines.")
    return content


def _locate(source: str, folder: Path) -> Path:
    builtin = {path.stem: path for path in sorted(BUILTIN.glob("*.yaml"))}
    path = builtin.get(source, folder / source)
    if not path.is_file():
        raise UserError(f"{path}: no such protocol file. The built-in protocols are {', '.join(builtin)}.")
    return path


def _expand(path: Path, seen: tuple[Path, ...] = ()) -> dict[str, Any]:
    """Read a file with its prompts, laid over the protocol that it extends."""
    if path.resolve() in seen:
        raise UserError(f"{path}: `extends` goes in a circle.")
    own = read_yaml(path)
    base = {}
    if "extends" in own:
        base = _expand(_locate(str(own.pop("extends")), path.parent), (*seen, path.resolve()))
    if isinstance(own.get("prompts"), str):
        own["prompts"] = read_yaml(path.parent / own["prompts"])
        base.pop("prompts", None)
    return _merge(base, own)


def _merge(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in changes.items():
        if value is None and key in merged:
            del merged[key]
        elif isinstance(value, dict) and isinstance(merged.get(key), dict):
            merged[key] = _merge(merged[key], value)
        else:
            merged[key] = value
    return merged
