"""Errors that are the user's to fix."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError


class UserError(ValueError):
    """Bad input. Commands print the message and exit with status 2."""


class VideoError(UserError):
    """A video that cannot be read. A run skips its questions and counts them."""


def suggestion(mistyped: object, names: Iterable[str], likeness: float = 0.6) -> str:
    """A sentence to add to a message, or nothing."""
    matches = get_close_matches(str(mistyped).lower(), list(map(str, names)), 1, likeness)
    return "".join(f" Did you mean `{name}`?" for name in matches)


def describe(error: ValidationError) -> str:
    """Put pydantic's findings on one line, each after the key that it concerns."""
    findings = []
    for item in error.errors():
        key = ".".join(map(str, item["loc"]))
        cause = item["msg"].removeprefix("Value error, ")
        findings.append(f"{key}: {cause}" if key else cause)
    return "; ".join(findings)
