"""Errors that are the user's to fix."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError


class UserError(ValueError):
    """Bad input. Commands print the message and exit with status 2."""


class VideoError(UserError):
    """A video that cannot be read. A run skips its questions and counts them."""


def describe(error: "ValidationError") -> str:
    """Put pydantic's findings on one line, each after the key that it concerns."""
    findings = []
    for item in error.errors():
        key = ".".join(map(str, item["loc"]))
        cause = "unknown key" if item["type"] == "extra_forbidden" else item["msg"].removeprefix("Value error, ")
        findings.append(f"{key}: {cause}" if key else cause)
    return "; ".join(findings)
