"""Rollouts as a list that can be filtered, grouped, tabulated and displayed."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tqdm import tqdm

from reflect_r1.protocol.records import Rollout, numbered_rollouts
from reflect_r1.viewer.rendering import render_group, render_run
from reflect_r1.viewer.summary import KINDS

if TYPE_CHECKING:
    from pandas import DataFrame

Steps = int | Collection[int] | None


class Rollouts(list[Rollout]):
    """In a notebook it shows its figures, its curves and its last rollouts."""

    def filter(self, step: Steps = None, **kinds: bool) -> Rollouts:
        """As in `load_rollouts`."""
        return Rollouts(filter(_wanted(step, kinds), self))

    def groups(self) -> list[Group]:
        """The rollouts of each question at each step."""
        groups: list[Group] = []
        for rollout in self:
            last = groups[-1][-1] if groups else None
            if not last or (last.step, last.question.id) != (rollout.step, rollout.question.id) or not rollout.index:
                groups.append(Group())
            groups[-1].append(rollout)
        return groups

    def to_dataframe(self) -> DataFrame:
        """A row for each rollout, at its place in this list. A stage's columns are named as in training logs."""
        from pandas import DataFrame

        return DataFrame(map(_row, self))

    def __getitem__(self, place: Any) -> Any:
        found = super().__getitem__(place)
        return type(self)(found) if isinstance(place, slice) else found

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {len(self)} rollouts>"

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self))  # IPython would also put the whole list in the notebook, as text

    def _repr_html_(self) -> str:
        return render_run(self)


class Group(Rollouts):
    """In a notebook it compares the answers, rewards and advantages of its rollouts."""

    def _repr_html_(self) -> str:
        return render_group(self)


def load_rollouts(path: str | Path, step: Steps = None, video_root: str | None = None, **kinds: bool) -> Rollouts:
    """Read a file of rollouts or traces, or a run's folder.

    Args:
        step: Keep only this training step, or these.
        video_root: Where the videos are now, if they have moved.
        kinds: `fixed`, `broken`, `abstained`, `malformed`, `failed` or `right`. True keeps only those, and False
            leaves them out.
    """
    return Rollouts(filter(_wanted(step, kinds), stream_rollouts(path, video_root)))


def stream_rollouts(path: str | Path, video_root: str | None = None) -> Iterator[Rollout]:
    file = Path(path) / "rollouts.jsonl" if Path(path).is_dir() else Path(path)

    @cache
    def locate(video: str) -> str:
        parts = Path(video).parts
        moved = (Path(video_root, *parts[start:]) for start in range(len(parts))) if video_root else ()
        return os.path.abspath(next((it for it in moved if it.is_file()), file.parent / video))

    for _, rollout in tqdm(numbered_rollouts(file, growing=True), "Reading", unit="rollout", delay=3, leave=False):
        if (video := locate(rollout.question.video)) != rollout.question.video:
            rollout.move_video(video)
        yield rollout


def _wanted(step: Steps, kinds: dict[str, bool]) -> Callable[[Rollout], bool]:
    if unknown := kinds.keys() - KINDS.keys():
        raise TypeError(f"There is no filter {min(unknown)!r}. Choose from step, {', '.join(KINDS)}.")
    steps = step if isinstance(step, Iterable | None) else [step]
    return lambda it: (steps is None or it.step in steps) and all(KINDS[kind](it) == on for kind, on in kinds.items())


def _row(rollout: Rollout) -> dict[str, Any]:
    question = rollout.question
    row: dict[str, Any] = {"step": rollout.step, "id": question.id, "index": rollout.index, "video": question.video}
    row |= {"question": question.question, "truth": question.answer, "answer": rollout.answer}
    row |= {kind: test(rollout) for kind, test in KINDS.items()}
    for name, record in rollout.stages.items():
        cells = {key: getattr(record, key) for key in ("answer", "right", "ending", "reward", "advantage")}
        cells |= {"searches": len(record.searches)} | {f"rewards/{part}": it for part, it in record.rewards.items()}
        row |= {f"{name}/{key}": value for key, value in cells.items()}
    return row | {f"tags/{tag}": value for tag, value in question.tags.items()}
