"""What the rollout loop needs from whatever writes the turns."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from reflect_r1.protocol.conversation import Message
from reflect_r1.protocol.frames import Tiling
from reflect_r1.protocol.grammar import TurnGrammar
from reflect_r1.protocol.records import Rollout, Usage


@dataclass(frozen=True)
class TurnRequest:
    """A model reads `messages` alone. `rollout` and `stage` are there for teachers that know the labels."""

    messages: list[Message]
    max_tokens: int
    rollout: Rollout
    stage: str
    grammar: TurnGrammar | None = None


@dataclass(frozen=True)
class Reply:
    """`finished` is false if the turn's tokens or the model's context ran out. vLLM gives `logprobs`.

    `error` says why the model could not be asked, which fails the rollout.
    """

    text: str
    token_ids: tuple[int, ...] | None = None
    finished: bool = True
    logprobs: tuple[float, ...] = ()
    usage: Usage | None = None
    error: str | None = None


@dataclass(frozen=True)
class Sampling:
    """A temperature of 0 takes the likeliest token. The checkpoint's own generation settings play no part."""

    temperature: float = 0.0
    top_k: int = 0
    top_p: float = 1.0
    min_p: float | None = None
    seed: int = 0


@dataclass(frozen=True)
class Endpoint:
    """An OpenAI-compatible server. Its key, if it needs one, is in OPENAI_API_KEY. `timeout` is in seconds."""

    base_url: str
    concurrency: int = 16
    retries: int = 5
    timeout: float = 600.0


class Engine(ABC):
    tiling = Tiling()
    sampling = Sampling()

    @property
    def can_constrain(self) -> bool:
        """Whether it holds a reply to its request's grammar."""
        return False

    @abstractmethod
    def generate(self, requests: Sequence[TurnRequest]) -> list[Reply]:
        """One reply to each request."""

    def use(self, sampling: Sampling) -> None:
        """Sample in this way from now on, starting again from its seed."""
        self.sampling = sampling

    def forget(self, keep_overview: bool = False) -> None:  # noqa: B027
        """Drop whatever was cached. With `keep_overview`, the next batch is about the same video."""
