"""Values as people type them, for a notebook's parameter or a detector's setting."""

import ast
from typing import Any

_WORDS = {"true": True, "false": False, "none": None, "null": None}


def read_value(value: Any) -> Any:
    """A Python literal, in which words need no quotes: [cifar10,svhn], 1e-3, false."""
    if isinstance(value, list | tuple):
        return [read_value(item) for item in value]
    if not isinstance(value, str):
        return value
    text = value.strip()
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        if text.startswith("[") and text.endswith("]"):
            return read_value(text[1:-1].split(","))
        return _WORDS.get(text.lower(), text)
