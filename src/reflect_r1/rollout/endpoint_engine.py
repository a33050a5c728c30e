"""Generation by a server that speaks OpenAI's chat API. It gives no tokens, so it is never used for training."""

import json
import os
import random
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from typing import Any

import openai

from reflect_r1.errors import UserError
from reflect_r1.protocol.conversation import Message, Part, timed_frames
from reflect_r1.protocol.frames import Frame, Overview, Tiling
from reflect_r1.protocol.records import Usage
from reflect_r1.rollout.engine import Endpoint, Engine, Reply, Sampling, TurnRequest
from reflect_r1.video.store import FrameStore

# A server turns these into control tokens wherever they stand. A zero-width space keeps them text.
_CONTROL = re.compile(r"<(?=\||/?s>|[be]os>|[\w-]*(?:image|video|img|_of_)[\w-]*>)")
_FATAL = (openai.AuthenticationError, openai.PermissionDeniedError, openai.NotFoundError)


class EndpointEngine(Engine):
    """Every frame, the overview's included, is sent as a picture after its time."""

    tiling = Tiling(frames=1)

    def __init__(self, endpoint: Endpoint, model: str, store: FrameStore, sampling: Sampling | None = None) -> None:
        self.base_url, self.concurrency, self.model, self.store = endpoint.base_url, endpoint.concurrency, model, store
        self._key = os.environ.get("OPENAI_API_KEY", "").strip()
        self._client = openai.OpenAI(
            base_url=self.base_url, api_key=self._key or "none", max_retries=endpoint.retries, timeout=endpoint.timeout
        )
        self._pictures: dict[Frame, str] = {}
        self.use(sampling or Sampling())

    def use(self, sampling: Sampling) -> None:
        super().use(sampling)
        self._seeds = random.Random(sampling.seed)

    def forget(self, keep_overview: bool = False) -> None:
        self._pictures = {}

    def generate(self, requests: Sequence[TurnRequest]) -> list[Reply]:
        bodies = list(map(self._body, requests))
        with ThreadPoolExecutor(self.concurrency) as pool:
            return list(pool.map(self._send, bodies))

    def _body(self, request: TurnRequest) -> dict[str, Any]:
        return {
            "model": self.model,
            "messages": list(map(self._message, request.messages)),
            "max_completion_tokens": request.max_tokens,
            "temperature": self.sampling.temperature,
            "top_p": self.sampling.top_p,
            "seed": self._seeds.getrandbits(31),
        }

    def _message(self, message: Message) -> dict[str, Any]:
        content: list[dict[str, Any]] = []
        for is_text, run in groupby(_flatten(message.parts), lambda part: isinstance(part, str)):
            alike: list[Any] = list(run)
            if is_text:
                content.append({"type": "text", "text": _CONTROL.sub("<\u200b", "".join(alike))})
            else:
                content += [{"type": "image_url", "image_url": {"url": self._picture(frame)}} for frame in alike]
        if message.role in ("system", "assistant") and all(item["type"] == "text" for item in content):
            return {"role": message.role, "content": "".join(item["text"] for item in content)}
        return {"role": "user", "content": content}  # no other role may hold pictures

    def _picture(self, frame: Frame) -> str:
        if frame not in self._pictures:
            self._pictures[frame] = self.store.data_url(frame)
        return self._pictures[frame]

    def _send(self, body: dict[str, Any]) -> Reply:
        try:
            completion = self._client.chat.completions.create(**body)
        except json.JSONDecodeError, UnicodeDecodeError:  # first, since the client's are also API errors
            completion = None
        except openai.APIError as error:
            cause = f"{self.base_url}: {error.message.replace(self._key, '***') if self._key else error.message}"[:500]
            if isinstance(error, _FATAL) or type(error) is openai.APIConnectionError:
                raise UserError(f"{cause} Check the server, the model's name and OPENAI_API_KEY.") from None
            return Reply("", error=cause)
        if not getattr(completion, "choices", None):
            return Reply("", error=f"{self.base_url}: the response is not a chat completion.")
        choice, usage = completion.choices[0], completion.usage
        return Reply(
            _as_written(choice.message),
            finished=choice.finish_reason != "length",
            usage=usage and Usage(usage.prompt_tokens, usage.completion_tokens),
        )


def _flatten(parts: Sequence[Part]) -> list[Part]:
    return [
        it for part in parts for it in (timed_frames(part.frames, part.start) if isinstance(part, Overview) else [part])
    ]


def _as_written(message: Any) -> str:
    """Servers take thoughts and calls out of the text. Put them back."""
    text = message.content or ""
    thought = getattr(message, "reasoning_content", None) or getattr(message, "reasoning", None)
    if thought and "<think>" not in text:
        text = f"<think>{thought}</think>{text}"
    for call in message.tool_calls or ():
        name, arguments = json.dumps(call.function.name), call.function.arguments
        text += f'<tool_call>{{"name": {name}, "arguments": {arguments}}}</tool_call>'
    return text.encode(errors="replace").decode().strip()  # a server may cut a character in half
