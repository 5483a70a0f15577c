"""Calling the function or class that a user names as `module:name` or `file.py:name`."""

import inspect
from collections.abc import Callable
from typing import Any

from oodpaper.base.user_code import find

__all__ = ["call", "find"]


def call(function: Callable[..., Any], name: str, **arguments: Any) -> Any:
    """Arguments that do not fit get a message. A fault inside the function keeps its traceback."""
    try:
        signature = inspect.signature(function)
        signature.bind(**arguments)
    except TypeError as error:
        takes = ", ".join(signature.parameters) if callable(function) else ""
        raise ValueError(f"{name}: {error}; it takes {takes or 'no arguments'}") from error
    return function(**arguments)
