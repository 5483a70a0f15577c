"""How much of `make all`'s time to leave for the book, on this machine as it is now."""

import time

from oodpaper.runner.pool import usable_cores

# CPU seconds of the slower of two builds of the whole `demo` book, on a machine where
# `_probe` takes the last figure.
_PAGES, _SITE, _PROBE = 220.0, 39.0, 0.0074
_MOST_KERNELS = 4  # more than these add little, since a few long pages then decide
_MARGIN = 1.25
_FOR_ROWS = 0.05  # of the time allowed: the more was scored, the more the pages must read


def time_for_book(allowed: float) -> float:
    """In seconds, as `allowed` is."""
    usual = _PAGES / min(usable_cores(), _MOST_KERNELS) + _SITE
    return _MARGIN * usual * _probe() / _PROBE + _FOR_ROWS * allowed


def _probe() -> float:
    """Plain Python, as the pages mostly are. By the clock, so that other work counts."""
    start, calls = time.monotonic(), 0
    while time.monotonic() - start < 2:
        sum(number * number for number in range(200_000))
        calls += 1
    return (time.monotonic() - start) / calls
