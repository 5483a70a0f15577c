"""The entry point: each module of this package adds its subcommands."""

import argparse
import sys
from collections.abc import Sequence

from oodpaper.base.downloads import giving_up_once
from oodpaper.cli import book, deploying, doctor, own_model, study
from oodpaper.version import __version__

INTERRUPTED = 130  # the shell's status for Ctrl-C


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="oodpaper", description="Compare out-of-distribution detectors."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    study.add_commands(commands)
    book.add_commands(commands)
    own_model.add_commands(commands)
    deploying.add_commands(commands)
    doctor.add_commands(commands)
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
