"""The book's subcommands: `book`, `notebook` and `headline`."""

import argparse
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from oodpaper.study import PROFILES, open_results
from oodpaper.study.choosing import SOURCES
from oodpaper.study.profiles import ADJUSTABLE, adjusted_by_name, as_profile
from oodpaper.system.checks import check_count
from oodpaper.system.folders import project_root
from oodpaper.system.storage import write_bytes

PROFILE_NAMES = f"{', '.join(PROFILES)}, or yours as file.py:name"
PARAMS_EXAMPLE = '"seeds=[0] datasets=[cifar10]"'


def add_commands(add: Callable) -> None:
    parsers = {command.__name__: add(command) for command in (book, notebook, headline)}
    option = parsers["book"].add_argument
    option("--profile", help=f"{PROFILE_NAMES}; of committed rows, the largest to show")
    option("--params", default="", help=f"for every page, such as {PARAMS_EXAMPLE}")
    option(
        "--source",
        choices=SOURCES,
        help="of the rows; finished takes your runs as they are, and trains nothing; default: "
        "committed, unless the profile is yours or there are --params",
    )
    option("--only", nargs="+", default=[], metavar="NAME", help="keep other notebooks' output")
    option("--workers", type=int, help="notebooks side by side; default: one per core")

    option = parsers["notebook"].add_argument
    parsers["notebook"].parse_known_args = partial(_in_any_order, parsers["notebook"])
    option("name", help="a file of notebooks/, such as low_data")
    option("assignments", nargs="*", metavar="name=value", help="such as seeds=[0,1]")
    option("--params", default="", help='the same in one string: "fraction=0.05 seeds=[0,1]"')
    option("--profile", help=f"{PROFILE_NAMES}, to train; default: what is stored, if it can")
    option("--output", type=Path, metavar="FOLDER", help="default: reexecuted/")

    option = parsers["headline"].add_argument
    option("--profile", choices=PROFILES, help="the largest to show; default: any")
    option("--output", type=Path, metavar="FILE", help="draw only the figure, to this file")


def book(options: argparse.Namespace) -> None:
    """Execute the notebooks and build the book, by default from the committed rows."""
    with _book_extra():
        from oodpaper.book.build import build_book
        from oodpaper.book.executed import execute_book
        from oodpaper.book.notebooks import default_workers

    workers = default_workers() if options.workers is None else options.workers
    check_count("--workers", workers, maximum=4096)
    root, profile = _checkout(), options.profile
    adjustments, parameters = book_parameters(options.params)
    is_own = bool(adjustments or parameters) or profile not in [None, *PROFILES]
    source = options.source or ("runs" if is_own else "committed")
    if is_own and source == "committed":
        raise ValueError("your own profile or --params needs --source runs")
    if source != "committed":  # in the profile, the adjustments reach every page
        profile = adjusted_by_name(profile or open_results().profile.name, adjustments)
    origin = "the committed rows" if source == "committed" else "your runs"
    print(f"Executing what is out of date, on {origin}, {workers} at a time.", flush=True)
    executed = execute_book(
        profile, source, only=options.only, workers=workers, parameters=parameters
    )
    print(f"The book is at {build_book(root, executed).as_uri()}")


def book_parameters(text: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """From `--params`: the arguments of `Profile.adjusted`, and the pages' other parameters."""
    if not text.strip():
        return {}, {}
    with _book_extra():
        from oodpaper.book.notebooks import notebooks_of
        from oodpaper.book.parameters import Parameter, split_assignments, understood

    declared = {k: v for page in notebooks_of(_checkout()) for k, v in page.parameters.items()}
    declared |= dict.fromkeys(ADJUSTABLE, Parameter(None, "`adjusted` checks it"))
    declared = {name: declared[name] for name in sorted(declared.keys() - {"profile", "source"})}
    given = understood(split_assignments(text), declared, "The book")
    return {name: given.pop(name) for name in ADJUSTABLE if name in given}, given


def notebook(options: argparse.Namespace) -> None:
    """Execute one notebook with other parameters, and show what they change."""
    with _book_extra():
        from oodpaper.book.build import build_page
        from oodpaper.book.notebooks import Notebook
        from oodpaper.book.parameters import split_assignments

    root = _checkout()
    words = [options.name, *options.assignments]
    name = words.pop(next((n for n, word in enumerate(words) if "=" not in word), 0))
    parameters = split_assignments(" ".join([*words, options.params]))
    if options.profile and parameters.get("profile", options.profile) != options.profile:
        raise ValueError(f"two profiles are given: {options.profile} and {parameters['profile']}")
    if options.profile:
        as_profile(options.profile)  # a mistake in it shows before a kernel starts
    if "profile" in Notebook.named(name, root / "notebooks").parameters and options.profile:
        parameters["profile"] = options.profile
    folder = (options.output or root / "reexecuted").expanduser().absolute()
    page = build_page(root, name, parameters, folder)
    print(f"The notebook is at {folder / page.with_suffix('.ipynb').name}")
    print(f"Its page is at {page.as_uri()}")


def headline(options: argparse.Namespace) -> None:
    """Rewrite the README's figure and findings from the committed rows, and list the verdicts."""
    with _book_extra():
        from oodpaper.book import readme
        from oodpaper.book.executed import execute_book, records_in

    root = _checkout()
    executed = execute_book(options.profile, "committed")
    picture = readme.picture(executed["index"])
    if options.output is None:
        page = root / "README.md"
        text = readme.with_findings(page.read_text(encoding="utf-8"), executed["index"])
        write_bytes(page, text.encode())
    path = (options.output or root / "book" / "headline.png").expanduser()
    write_bytes(path, picture)
    for record in records_in(executed):
        if record["kind"] == "claim":
            print(f"{record['statement']} [{record['verdict']}]\n    {record['text']}")
    print(f"The figure is at {path}")


def _in_any_order(parser: argparse.ArgumentParser, *arguments: Any) -> Any:
    """Lets words follow an option. argparse does so only for a command with no subcommands."""
    del parser.parse_known_args  # which the next line calls
    return parser.parse_known_intermixed_args(*arguments)


def _checkout() -> Path:
    root = project_root()
    if not (root / "book" / "_toc.yml").exists():
        raise ValueError(f"{root} has no book/_toc.yml: run this in a clone of the project")
    return root


@contextmanager
def _book_extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise ValueError(f'{error.name} is missing: pip install -e ".[book]"') from error
