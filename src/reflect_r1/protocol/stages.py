"""A protocol and its stages, as values. `builtin/paper.yaml` holds the paper's."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from reflect_r1.errors import UserError, suggestion
from reflect_r1.protocol.answers import ABSTENTION
from reflect_r1.protocol.imports import import_named
from reflect_r1.protocol.questions import Question
from reflect_r1.protocol.tools import Tool

# Only a name in braces is a placeholder, so a prompt can hold JSON as it is.
PLACEHOLDER = re.compile(r"\{([A-Za-z_]\w*(?:\.\w+)?)\}")
Phase = Literal["warmup", "full_chain"]


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key `{key}`.{suggestion(key, [*cls.model_fields, 'extends'])}")
        return values


class OverviewSettings(Settings):
    fps: PositiveFloat = 2.0
    max_frames: PositiveInt = 734
    eval_max_frames: PositiveInt | None = None
    max_tokens: PositiveInt = 10_240
    min_frame_tokens: PositiveInt = 4
    max_frame_tokens: PositiveInt = 192


class SearchSettings(Settings):
    model: str = "google/siglip-so400m-patch14-384"
    fps: PositiveFloat = 2.0
    max_candidates: PositiveInt = 2048
    max_frame_tokens: PositiveInt = 256
    max_frames: PositiveInt = 8


class AccuracyRule(Settings):
    """What each outcome earns. `corrupted` replaces any other miss when a protected stage was right (Eq. 8)."""

    right: float = 1.0
    wrong: float = 0.0
    abstained: float = 0.0
    unanswered: float = 0.0
    corrupted: float = -1.0


class RewardSettings(Settings):
    """The weight of each part, and the bounds of Appendix B.1 in characters."""

    tag: float = 1.0
    tool: float = 0.5
    length: float = 0.2
    accuracy: dict[Phase, float] = Field(default={"warmup": 1.0, "full_chain": 0.5}, min_length=2)
    min_thought: PositiveInt = 120
    max_thought: PositiveInt = 700


class Stage(Settings):
    """One conversation that ends in an answer. Its prompt can name nothing that these fields do not grant.

    Attributes:
        sees_overview: Whether its prompt may show the overview, with any subtitles, and the duration.
        continues: The earlier stage whose whole conversation comes before its prompt.
        evidence_from: Earlier stages whose frames its prompt may show.
        retrieves: A tool that is called for it, with the question as the query. The frames are its evidence.
        quotes: Earlier stages whose words its prompt may show.
        needs_tags: If false, its one reply is read as the answer however it is written.
        protects: Earlier stages whose right answers it is penalised for losing.
        beta: The weight of its KL term.
        warmup: What it learns from during warm-up: every reward, all but accuracy, or none.
        warmup_protects: Replaces `protects` during warm-up.
    """

    sees_overview: bool = False
    continues: str | None = None
    evidence_from: tuple[str, ...] = ()
    retrieves: str | None = None
    quotes: tuple[str, ...] = ()
    tools: tuple[str, ...] = ()
    needs_tags: bool = True
    max_turns: PositiveInt = 1
    may_abstain: bool = False
    accuracy: AccuracyRule = AccuracyRule()
    protects: tuple[str, ...] = ()
    beta: NonNegativeFloat = 0.05
    warmup: Literal["learns", "format_only", "held"] = "learns"
    warmup_protects: tuple[str, ...] | None = None

    @property
    def sees_evidence(self) -> bool:
        return bool(self.evidence_from or self.retrieves)

    @property
    def searches(self) -> bool:
        return bool(self.tools or self.retrieves)

    @property
    def placeholders(self) -> set[str]:
        names = {"question", "options"}
        names |= {"overview", "overview_times", "duration"} if self.sees_overview else set()
        names |= {"evidence", "evidence_times"} if self.sees_evidence else set()
        names |= {"tools", "max_frames", "max_turns"} if self.tools else set()
        return names | {f"{stage}.{part}" for stage in self.quotes for part in ("reply", "thought", "answer")}


class StagePrompt(Settings):
    """What a stage is told, and how it is to answer.

    Attributes:
        opening: Where decoding is constrained, begins the thought before an answer.
        answers_in_words: Constrained decoding and the scripted teacher answer with an option's text. A small model
            that sees rightly may yet miss the letter.
    """

    system: str | None = None
    user: str
    opening: str = Field("", pattern=r"^[^<]*$")
    answers_in_words: bool = False


class Prompts(Settings):
    stages: dict[str, StagePrompt]
    no_evidence: str = "No frames were found."
    no_answer: str = "no answer"


class Protocol(Settings):
    """Everything that decides what the model sees and how its answers are scored.

    Attributes:
        stages: In the order in which they run. The last one gives the final answer.
        tools: The import path of each tool that a stage names.
        judge: The import path of a function `(question, answer) -> bool`.
        variant: The ablation, baseline or control that this is, by which tables place its results.
        vote_temperature: Makes evaluation a majority vote over the first stage, at the token cost of all stages.
    """

    format_version: Literal[1] = 1
    stages: dict[Annotated[str, Field(pattern=r"^[A-Za-z_]\w*$")], Stage] = Field(min_length=1)
    prompts: Prompts
    tools: dict[str, str] = {}
    judge: str = "reflect_r1.protocol.answers:is_right"
    overview: OverviewSettings = OverviewSettings()
    search: SearchSettings = SearchSettings()
    rewards: RewardSettings = RewardSettings()
    max_turn_tokens: PositiveInt = 512
    variant: str | None = None
    vote_temperature: PositiveFloat | None = None

    @property
    def uses_video(self) -> bool:
        return any(stage.sees_overview or stage.searches for stage in self.stages.values())

    def tool(self, name: str) -> Tool:
        tool = import_named(self.tools[name])
        if not isinstance(tool, Tool) or tool.name != name:
            raise UserError(f"tools.{name}: {self.tools[name]} is not a Tool named {name!r}.")
        return tool

    def accepts(self, question: Question, answer: str | None) -> bool:
        return answer not in (None, ABSTENTION) and bool(import_named(self.judge)(question, answer))

    def for_evaluation(self) -> Self:
        max_frames = self.overview.eval_max_frames or self.overview.max_frames
        return self.model_copy(update={"overview": self.overview.model_copy(update={"max_frames": max_frames})})

    def first_stage_alone(self) -> Self:
        return self.only(next(iter(self.stages)))

    def only(self, name: str) -> Self:
        if name not in self.stages:
            raise UserError(f"The protocol has no stage {name!r}.")
        return self.model_copy(update={"stages": {name: self.stages[name]}})

    @model_validator(mode="after")
    def _check_stages(self) -> Self:
        earlier: set[str | None] = {None}
        for name, stage in self.stages.items():
            named = {stage.continues, *stage.evidence_from, *stage.quotes, *stage.protects}
            if unknown := named.union(stage.warmup_protects or ()) - earlier:
                raise ValueError(f"stages.{name} names {unknown.pop()!r}, which is not an earlier stage")
            if missing := {*stage.tools, stage.retrieves} - {*self.tools, None}:
                raise ValueError(f"stages.{name} uses {missing.pop()!r}, which is not under `tools`")
            if stage.retrieves and stage.evidence_from:
                raise ValueError(f"stages.{name} has both `retrieves` and `evidence_from`")
            if stage.tools and not stage.needs_tags:
                raise ValueError(f"stages.{name} has tools, so it `needs_tags`")
            self._check_prompt(name, stage)
            earlier.add(name)
        # A prompt may be left over from a stage that an ablation removes. One that is nearly a stage's is a slip.
        for name in self.prompts.stages.keys() - self.stages.keys():
            if hint := suggestion(name, self.stages, likeness=0.85):
                raise ValueError(f"prompts.stages.{name} is for no stage.{hint}")
        return self

    def _check_prompt(self, name: str, stage: Stage) -> None:
        prompt = self.prompts.stages.get(name)
        if prompt is None:
            raise ValueError(f"prompts.stages has no prompt for {name!r}.{suggestion(name, self.prompts.stages)}")
        if stage.continues and prompt.system:
            raise ValueError(f"{name!r} continues {stage.continues!r}, so it cannot have its own system prompt")
        used = set(PLACEHOLDER.findall(f"{prompt.system} {prompt.user}"))
        if unseen := used - stage.placeholders:
            allowed = ", ".join(sorted(stage.placeholders))
            raise ValueError(f"the prompt of {name!r} uses {{{unseen.pop()}}}, but that stage sees only: {allowed}")
        # Otherwise the video would never reach the model, and nothing would say so.
        for placeholder, granted in (("overview", stage.sees_overview), ("evidence", stage.sees_evidence)):
            if granted and not stage.continues and placeholder not in used:
                raise ValueError(f"{name!r} sees the {placeholder}, but its prompt has no {{{placeholder}}}")
