"""Kinds of flag that several commands take."""

import math
from argparse import ArgumentTypeError
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit


def _boolean(text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise ArgumentTypeError("expected true or false")
    return text.lower() == "true"


SWITCH: dict[str, Any] = {"type": _boolean, "nargs": "?", "const": True, "metavar": "true|false"}


def within[Number: (int, float)](kind: type[Number], least: float, most: float = math.inf) -> Callable[[str], Number]:
    def number(text: str) -> Number:
        if not least <= (value := kind(text)) <= most or not math.isfinite(value):
            raise ArgumentTypeError(f"must be at least {least:g}" + f" and at most {most:g}" * (most < math.inf))
        return value

    return number


def url(text: str) -> str:
    """It is written to manifests and messages, so it may hold no secret."""
    try:
        parts = urlsplit(text)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or "@" in parts.netloc or parts.query:
        raise ArgumentTypeError("expected http(s)://host/path, with no password or query; put a key in OPENAI_API_KEY")
    return text
