"""Numbers and names, as they stand in a sentence."""

import re
from collections.abc import Iterable

from oodpaper.report.names import detector_name


def listing(items: Iterable[object], conjunction: str = "and") -> str:
    """ "a", "a and b", "a, b and c"; "none" if there are none."""
    words = list(map(str, items)) or ["none"]
    return f"{', '.join(words[:-1])} {conjunction} {words[-1]}" if len(words) > 1 else words[0]


def counted(count: int, noun: str, plural: str | None = None) -> str:
    """ "1 seed", "3 seeds"."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def share(count: int, total: int, noun: str) -> str:
    """ "3 of the 13 pairs", "all 13 pairs", "none of the 13 pairs"."""
    if total == 1:
        return f"the one {noun}" if count else f"no {noun}"
    if count == total:
        return f"both {noun}s" if total == 2 else f"all {total} {noun}s"
    return f"{count or 'none'} of the {total} {noun}s"


def literal(text: str) -> str:
    """Markdown that shows the text as it is, whatever a user has put in it."""
    return re.sub(r"([\\`*_{}\[\]<>$&|])", r"\\\1", text)


def named(methods: str | Iterable[str]) -> str:
    """One or more detectors' names, as Markdown."""
    methods = [methods] if isinstance(methods, str) else methods
    return listing(literal(detector_name(method)) for method in methods)
