"""What happened in a rollout. Training rollouts, evaluation rollouts and SFT traces share this format."""

import json
import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal, TextIO

from pydantic import Field, TypeAdapter, ValidationError

from reflect_r1.errors import UserError, describe
from reflect_r1.files import numbered_lines
from reflect_r1.protocol.frames import Frame, Overview
from reflect_r1.protocol.questions import Question
from reflect_r1.protocol.stages import SearchSettings
from reflect_r1.protocol.subtitles import Cue
from reflect_r1.protocol.turns import ParsedTurn, parse_turn

logger = logging.getLogger(__name__)

Ending = Literal["answered", "malformed", "out_of_turns", "out_of_tokens", "failed"]


@dataclass
class Search:
    """A tool call and its reply. `name` is None if the call could not be read."""

    name: str | None = None
    arguments: dict[str, Any] = field(default_factory=dict)
    frames: tuple[Frame, ...] = ()
    text: str = ""
    error: str | None = None
    targeted: bool = False

    @property
    def summary(self) -> str:
        arguments = ", ".join(f"{key}={json.dumps(it, ensure_ascii=False)}" for key, it in self.arguments.items())
        return f"{self.name}({arguments})" if self.name else "no call"


@dataclass(frozen=True)
class Usage:
    """The tokens of one turn. `read` is its whole prompt, cached or not."""

    read: int
    written: int


@dataclass
class Turn:
    """One reply. `token_ids` are the tokens as sampled; a teacher that writes text has none.

    `logprobs` are the sampler's, if it is not the trained model itself. They serve one update and are not stored.
    """

    text: str
    token_ids: tuple[int, ...] | None = None
    search: Search | None = None
    usage: Usage | None = None
    logprobs: Annotated[tuple[float, ...], Field(exclude=True)] = field(default=(), compare=False, repr=False)

    @property
    def parsed(self) -> ParsedTurn:
        return parse_turn(self.text)


@dataclass
class StageRecord:
    """One stage of one rollout.

    Attributes:
        ending: None while the stage is running.
        answer: A letter, free text or the abstention; None if there was none or it could not be read.
        rewards: Each part before weighting. `reward` is their weighted sum.
        imitate: Whether SFT learns from this stage. If not, it is only context for later ones.
        retrieval: The search that was made for the model, before its first turn.
    """

    turns: list[Turn] = field(default_factory=list)
    ending: Ending | None = None
    answer: str | None = None
    right: bool = False
    abstained: bool = False
    rewards: dict[str, float] = field(default_factory=dict)
    reward: float | None = None
    advantage: float | None = None
    imitate: bool = True
    retrieval: Search | None = None

    @property
    def searches(self) -> list[Search]:
        return [search for search in (self.retrieval, *(turn.search for turn in self.turns)) if search]

    @property
    def found_frames(self) -> bool:
        return any(search.targeted and search.frames for search in self.searches)

    @property
    def response(self) -> str | None:
        """What stood between the answer tags or, in a stage that needs none, the whole reply."""
        if self.ending != "answered":
            return None
        last = self.turns[-1]
        return last.text if last.parsed.answer is None else last.parsed.answer


@dataclass
class Rollout:
    """All stages of one attempt at a question.

    Attributes:
        index: Its place in its group.
        error: Why it failed.
        subtitles: The cues that were shown with the overview.
        seconds: In evaluation, its share of its batch's time.
        token_budget: In a vote, what all stages wrote for this question.
        search_settings: How its video was sampled, so that the same frames can be shown again.
        source_digest: Of its video and subtitles, so that a resumed job can tell if they have changed.
        constrained: Whether its replies were held to the turn grammar.
        early_exit: Whether its later stages were skipped, because the first two agree.
    """

    question: Question
    index: int = 0
    step: int | None = None
    overview: Overview | None = None
    stages: dict[str, StageRecord] = field(default_factory=dict)
    error: str | None = None
    subtitles: tuple[Cue, ...] = ()
    seconds: float | None = field(default=None, compare=False)
    token_budget: int | None = None
    search_settings: SearchSettings | None = field(default=None, repr=False)
    source_digest: str | None = field(default=None, repr=False)
    constrained: bool = False
    early_exit: bool = False
    format_version: Literal[1] = 1

    @property
    def final(self) -> StageRecord:
        return next(reversed(self.stages.values()))

    @property
    def answer(self) -> str | None:
        return self.final.answer

    @property
    def fixed(self) -> bool:
        return self.final.right and not next(iter(self.stages.values())).right

    @property
    def broken(self) -> bool:
        return next(iter(self.stages.values())).right and not self.final.right

    @property
    def usage(self) -> Usage | None:
        return self.usage_of(self.stages)

    def usage_of(self, stages: Iterable[str]) -> Usage | None:
        """Summed over the turns of these stages, if the engine counted them."""
        turns = [turn for name in stages for turn in self.stages[name].turns]
        counted = [turn.usage for turn in turns if turn.usage]
        if len(counted) < len(turns):
            return None
        return Usage(sum(it.read for it in counted), sum(it.written for it in counted))

    def evidence(self, stages: Iterable[str]) -> list[Frame]:
        """The distinct frames that these stages found, in time order."""
        found = (frame for name in stages for search in self.stages[name].searches for frame in search.frames)
        return sorted(dict.fromkeys(found), key=lambda frame: frame.time)

    def move_video(self, path: str) -> None:
        """Call the video by another path, wherever it is named."""
        self.question = replace(self.question, video=path)
        self.overview = self.overview and replace(self.overview, video=path)
        for search in (search for record in self.stages.values() for search in record.searches):
            search.frames = tuple(replace(frame, video=path) for frame in search.frames)

    def _repr_html_(self) -> str:
        from reflect_r1.viewer.rendering import render_rollout

        return render_rollout(self)

    def to_json(self) -> str:
        return _ROLLOUT.dump_json(self).decode()

    @staticmethod
    def from_json(line: str | bytes) -> Rollout:
        return _ROLLOUT.validate_json(line)


_ROLLOUT = TypeAdapter(Rollout)


def write_rollouts(rollouts: Iterable[Rollout], file: TextIO) -> None:
    file.writelines(f"{rollout.to_json()}\n" for rollout in rollouts)
    file.flush()


def numbered_rollouts(path: str | Path, growing: bool = False) -> Iterator[tuple[int, Rollout]]:
    """In a file that may be `growing`, a last line that is not yet whole is passed over."""
    for number, line in numbered_lines(path):
        try:
            rollout = Rollout.from_json(line)
        except ValidationError as error:
            if growing and number > 1 and not line.endswith("\n") and error.errors()[0]["type"] == "json_invalid":
                logger.warning("%s, line %d: is not whole, so it is left out.", path, number)
                return
            raise UserError(f"{path}, line {number}: not a rollout or trace: {describe(error)}.") from error
        if not rollout.stages:
            raise UserError(f"{path}, line {number}: the rollout has no stages.")
        yield number, rollout
