"""What the study runs, as `configs/study/study.yaml` gives it."""

from pathlib import Path
from typing import Literal

from pydantic import PositiveInt, ValidationError

from reflect_r1.errors import UserError, describe
from reflect_r1.protocol.stages import Settings
from reflect_r1.yaml_files import read_yaml


class Variant(Settings):
    """Without `warmup`, the full chain takes the steps of both phases."""

    layers: tuple[str, ...] = ()
    flags: tuple[str | int | float, ...] = ()
    warmup: bool = True


class Control(Settings):
    model: str
    layers: tuple[str, ...]


class Plan(Settings):
    seeds: list[int]
    videos: dict[Literal["sft", "rl", "test"], PositiveInt]
    steps: dict[Literal["sft", "warmup", "full_chain"], PositiveInt]
    variants: dict[str, Variant]
    controls: dict[str, Control]


def read_plan(path: Path) -> Plan:
    try:
        return Plan.model_validate(read_yaml(path))
    except ValidationError as error:
        raise UserError(f"{path}: {describe(error)}") from error
