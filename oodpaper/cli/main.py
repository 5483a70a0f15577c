"""The entry point: each module of this package adds its subcommands."""

import argparse
import sys
from collections.abc import Callable, Sequence

from oodpaper.cli import book, deploying, doctor, example, own_model, study
from oodpaper.datasets.downloads import giving_up_once
from oodpaper.version import __version__

INTERRUPTED = 130  # the shell's status for Ctrl-C


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="oodpaper", description="Compare out-of-distribution detectors."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")

    def add(command: Callable, name: str | None = None) -> argparse.ArgumentParser:
        about = command.__doc__
        added = commands.add_parser(name or command.__name__, help=about, description=about)
        added.set_defaults(command=command)
        return added

    for module in (study, book, own_model, deploying, example, doctor):
        module.add_commands(add)
    options = parser.parse_args(arguments)
    try:
        with giving_up_once():
            options.command(options)
    except (ValueError, OSError) as error:
        print(f"oodpaper: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("oodpaper: interrupted", file=sys.stderr)
        return INTERRUPTED
    return 0
