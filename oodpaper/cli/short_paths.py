"""Paths as a shared file shows them: without the folders above the user's work."""

import argparse
import re
from collections.abc import Iterable
from pathlib import Path

from oodpaper.report.spreadsheets import printable

_STARTS_A_PATH = r"""(?<![^\s=,:'"(\[])"""


class ShortPaths:
    """Rewrites the absolute paths in a text.

    One inside the working directory becomes relative to it. Any other that the user typed keeps
    its last part, or as many parts as tell it from the rest.
    """

    def __init__(self, typed: Iterable[Path]) -> None:
        here, paths = Path.cwd(), set(typed)
        shown = {f"{Path.home()}/": "~/", f"{here}/": ""}
        for path in filter(Path.is_absolute, paths):
            if path.is_relative_to(here) and here != here.parent:
                shown[str(path)] = str(path.relative_to(here))
            elif path != path.parent:
                shown[str(path)] = _tail(path, paths - {path})
        self._shown = shown | {printable(long): printable(short) for long, short in shown.items()}
        longest_first = sorted(self._shown, key=len, reverse=True)
        self._pattern = re.compile(f"{_STARTS_A_PATH}(?:{'|'.join(map(re.escape, longest_first))})")

    @classmethod
    def typed_in(cls, options: argparse.Namespace) -> "ShortPaths":
        """Paths are also typed inside words, as in `/code/own.py:Nearest,bank=/data/bank.npy`."""
        paths = []
        for value in vars(options).values():
            for word in value if isinstance(value, list) else [value]:
                if isinstance(word, Path):
                    paths.append(word)
                elif isinstance(word, str):
                    for path in ("/[^,:]+", "/[^:]+"):  # a comma may end one, or be part of it
                        found = re.findall(_STARTS_A_PATH + path, word)
                        paths += [Path(text.rstrip("]'\"")) for text in found]
        return cls(paths)

    def __call__(self, text: str) -> str:
        return self._pattern.sub(lambda found: self._shown[found[0]], text)


def _tail(path: Path, others: set[Path]) -> str:
    count = 1
    while count < len(path.parts) and any(o.parts[-count:] == path.parts[-count:] for o in others):
        count += 1
    return str(Path(*path.parts[-count:]))
