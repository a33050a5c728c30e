"""Drawing a question set from several sources, by a recipe."""

import math
import random
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, PositiveInt, ValidationError, model_validator

from reflect_r1.curation.overlap import Overlap
from reflect_r1.errors import UserError, describe
from reflect_r1.protocol.questions import Question
from reflect_r1.protocol.stages import Settings
from reflect_r1.readers.sources import answered_questions
from reflect_r1.yaml_files import extended, read_yaml


class Ingredient(Settings):
    """Those with no `share` divide the rest in proportion to their sizes."""

    data: str | None = None
    format: str = "questions"
    video_root: str | None = None
    share: Annotated[float, Field(gt=0, le=1)] | None = None


class Recipe(Settings):
    """Paths start at the working folder, as in training recipes.

    Attributes:
        pool: An earlier mixture. A source with no `data` is the rows of it that have its name as `source`.
        exclude: Benchmarks whose videos may not be drawn: question files, or FORMAT=PATH.
    """

    size: PositiveInt
    sources: dict[str, Ingredient] = Field(min_length=1)
    pool: str | None = None
    exclude: tuple[str, ...] = ()
    seed: int = 0

    @model_validator(mode="after")
    def _check(self) -> Self:
        shares = [it.share for it in self.sources.values()]
        total = round(sum(filter(None, shares)), 6)
        if total > 1 or (all(shares) and total < 1):
            raise ValueError(f"the shares add up to {total:g}; make it 1, or leave a source without one for the rest")
        if not self.pool and (name := next((name for name, it in self.sources.items() if not it.data), None)):
            raise ValueError(f"sources.{name} has no `data`, and there is no `pool`")
        return self


def read_recipe(path: Path, **changes: Any) -> Recipe:
    settings = extended(path, read_yaml(path)) | {name: it for name, it in changes.items() if it is not None}
    try:
        return Recipe.model_validate(settings)
    except ValidationError as error:
        raise UserError(f"{path}: {describe(error)}") from error


def mix(recipe: Recipe) -> tuple[list[Question], dict[str, Any]]:
    """The questions in random order, each tagged with its `source`, and what was drawn and left out."""
    pool = answered_questions(recipe.pool, needs_videos=False) if recipe.pool else []
    offered = {name: _questions(name, it, pool) for name, it in recipe.sources.items()}
    overlap = Overlap([it for questions in offered.values() for it in questions], recipe.exclude)
    usable: dict[str, list[Question]] = {name: [] for name in offered}
    seen, left_out = set[tuple[Any, ...]](), Counter[str]()
    for name, questions in offered.items():
        for question in questions:
            if overlap.in_benchmark(question):
                left_out["video_in_benchmark"] += 1
            elif (identity := overlap.identity(question)) in seen:
                left_out["duplicate"] += 1
            else:
                seen.add(identity)
                usable[name].append(question)

    counts = _counts(recipe, {name: len(questions) for name, questions in usable.items()})
    rng, drawn = random.Random(recipe.seed), []
    for name, count in counts.items():
        prefix = f"{name}/" if recipe.sources[name].data else ""
        drawn += [
            replace(it, id=prefix + it.id, tags=it.tags | {"source": name}) for it in rng.sample(usable[name], count)
        ]
    rng.shuffle(drawn)
    return drawn, {"sources": counts, "left_out": dict(left_out)}


def _questions(name: str, source: Ingredient, pool: list[Question]) -> list[Question]:
    if source.data:
        return answered_questions(source.data, source.format, source.video_root, needs_videos=False)
    return [question for question in pool if question.tags.get("source") == name]


def _counts(recipe: Recipe, available: dict[str, int]) -> dict[str, int]:
    fixed = {name: it.share for name, it in recipe.sources.items() if it.share}
    rest = {name: count for name, count in available.items() if name not in fixed}
    weights = rest if any(rest.values()) else dict.fromkeys(rest, 1)
    remainder = max(0.0, 1 - sum(fixed.values()))
    shares = {name: fixed.get(name) or remainder * weights[name] / sum(weights.values()) for name in available}

    counts = {name: math.floor(share * recipe.size + 1e-6) for name, share in shares.items()}
    by_loss = sorted(shares, key=lambda name: counts[name] - shares[name] * recipe.size)
    for name in by_loss[: recipe.size - sum(counts.values())]:
        counts[name] += 1
    if short := [f"{name} has {available[name]} of {it}" for name, it in counts.items() if it > available[name]]:
        most = min(int(available[name] / share + 1e-6) for name, share in shares.items() if share > 1e-9)
        raise UserError(f"Too few questions: {'; '.join(short)}. These shares allow a `size` of {most}.")
    return counts
