"""Users' own code, named by import path."""

import pkgutil
from functools import cache
from typing import Any

from reflect_r1.errors import UserError


@cache
def import_named(path: str) -> Any:
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(f"Cannot import {path!r} ({error}). Write it as package.module:name.") from error
