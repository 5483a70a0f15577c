"""How the commands for a user's own model speak."""

import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TextIO


@contextmanager
def plain_messages() -> Iterator[list[str]]:
    """Warnings without their source lines, kept for the report; a misfit without a traceback."""
    cautions: list[str] = []

    def show(message: object, *details: Any) -> None:
        if str(message) not in cautions:
            cautions.append(str(message))
            say(f"oodpaper: warning: {message}", sys.stderr)

    with warnings.catch_warnings():
        warnings.showwarning = show  # type: ignore[assignment]
        try:
            yield cautions
        except (RuntimeError, AssertionError) as error:
            if not hasattr(error, "__notes__"):  # `Classifier` notes what the network was given
                raise
            raise ValueError(f"--model failed: {error}\n{error.__notes__[-1]}") from error


def say(text: str, stream: TextIO | None = None) -> None:
    """The work goes on when a reader such as `head` has left."""
    try:
        print(text, file=stream, flush=True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), (stream or sys.stdout).fileno())
