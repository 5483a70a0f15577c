"""Checks on numeric and named settings, with one wording for every caller."""

import math
import re
from collections.abc import Collection, Sequence
from numbers import Integral, Real
from typing import Any


def check_count(name: str, value: object, minimum: int = 1, maximum: float = math.inf) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise ValueError(f"{name} must be a whole number, {minimum} or more; got {value!r}")
    if int(value) > maximum:
        raise ValueError(f"{name} must be at most {maximum:,}; got {value!r}")


def check_number(
    name: str, value: object, *, zero_allowed: bool = False, maximum: float = math.inf
) -> None:
    """Require a finite number above zero (or from zero) and up to `maximum`."""
    number = float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan
    if not (math.isfinite(number) and 0 <= number <= maximum and (zero_allowed or number > 0)):
        lower = "0 or more" if zero_allowed else "above 0"
        upper = f" and at most {maximum:g}" if math.isfinite(maximum) else ""
        raise ValueError(f"{name} must be a number, {lower}{upper}; got {value!r}")


def check_name(name: str, value: object) -> None:
    """Require what can stand as it is in a file's name, in Markdown and in a figure."""
    if not isinstance(value, str) or not re.fullmatch(r"[^\W_][\w .,=()+-]{0,47}", value):
        raise ValueError(
            f"{name} must be up to 48 letters, digits, spaces and .,=()+-_, starting with a "
            f"letter or digit; got {value!r}"
        )


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    if value not in list(choices):
        raise ValueError(f"{name} must be one of {', '.join(map(str, choices))}; got {value!r}")


def check_numbers(
    name: str, values: Any, default: Sequence[float], zero_allowed: bool = False
) -> list[Any]:
    """The distinct numbers of a list, in order. `None` stands for the default."""
    if values is None:
        return list(default)
    if not isinstance(values, list | tuple) or not values:
        raise ValueError(f"{name} must be a list of one or more numbers; got {values!r}")
    for value in values:
        check_number(f"each entry of {name}", value, zero_allowed=zero_allowed)
    return sorted(set(values))
