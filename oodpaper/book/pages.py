"""From an executed notebook to its page, and to the copy that a reader downloads from there."""

import json
import re
from collections.abc import Mapping, Sequence
from copy import deepcopy
from pprint import pformat
from typing import Any

import nbformat
from nbformat import NotebookNode
from nbformat.v4 import new_code_cell, new_markdown_cell

from oodpaper.book.downloads import link
from oodpaper.book.notebooks import Notebook, tags
from oodpaper.version import __version__

Records = Sequence[Mapping[str, Any]]
_UNFOLDED = {"show-input", "experiment", "remove-input", "hide-input"}
_WHICH_PROFILE = (
    "This uses your own runs on the paper's images if you have any, and else the book's own rows "
    "and networks. `PROFILE=cpu` trains that profile instead. "
)


def outputs_of(notebook: NotebookNode) -> list[NotebookNode]:
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def record_of(output: NotebookNode) -> dict[str, Any]:
    """What `show` has attached to an output; empty if nothing."""
    return output.get("metadata", {}).get("oodpaper", {})


def title_of(notebook: NotebookNode) -> str | None:
    text = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")
    return heading[1].strip() if (heading := re.search(r"^# (.+)", text, re.MULTILINE)) else None


def as_page(
    notebook: Notebook, executed: NotebookNode, reexecuted: bool = False, records: Records = ()
) -> NotebookNode:
    """Apply the cells' tags. The code keeps its order, so it still runs.

    Args:
        records: Those of the other pages, for the download of a reader.
    """
    page, given = deepcopy(executed), executed.metadata.papermill.parameters
    values = {name: given.get(name, default) for name, (default, _) in notebook.parameters.items()}
    opening = [new_markdown_cell(_what_changed(notebook, values))] if reexecuted else []
    for cell in page.cells:
        if cell.cell_type != "code":
            continue
        cell.outputs = [o for o in cell.outputs if not _is_only_a_record(o)]
        if {"parameters", "injected-parameters"} & set(tags(cell)):
            cell.metadata["tags"] = [*tags(cell), "remove-cell"]
        elif not _UNFOLDED & set(tags(cell)):
            cell.metadata["tags"] = [*tags(cell), "hide-input"]
        if "answer" in tags(cell):
            # Not empty, because executing the notebook again would skip it and keep its outputs.
            moved = new_code_cell("# The output of a later cell, tagged `answer`.")
            moved.outputs, cell.outputs, moved.metadata["tags"] = cell.outputs, [], ["remove-input"]
            opening.append(moved)
    first = next((n + 1 for n, cell in enumerate(page.cells) if cell.cell_type == "markdown"), 0)
    page.cells[first:first] = opening
    for cell in page.cells:
        # MyST-NB reads a picture's description from its cell.
        for output in cell.get("outputs", []):
            if alt := output.get("metadata", {}).get("image/png", {}).get("alt"):
                cell.metadata["mystnb"] = {"image": {"alt": alt}}
    if notebook.parameters:
        page.cells.append(new_markdown_cell(_how_to_run(notebook, values)))
    if not reexecuted:  # which has its notebook beside it
        page.cells.append(new_markdown_cell(_download(notebook, values, records)))
    return page


def _is_only_a_record(output: NotebookNode) -> bool:
    """The dark theme would draw an empty card for it."""
    return bool(record_of(output)) and not any(output.data.values())


def _what_changed(notebook: Notebook, values: Mapping[str, Any]) -> str:
    changes = [
        f"`{name}` = {_typed(values[name])}"
        + f" (by default {_typed(default)})" * (default is not None)
        for name, (default, _) in notebook.parameters.items()
        if values[name] != default
    ]
    how = ", ".join(changes) or "every parameter at its default"
    return f":::{{div}} changed\n**Re-executed** with {how}.\n:::"


def _how_to_run(notebook: Notebook, values: Mapping[str, Any]) -> str:
    scale = _WHICH_PROFILE if "profile" in notebook.parameters else ""
    table = ["| Parameter | On this page | Meaning |", "|---|---|---|"]
    for name, parameter in notebook.parameters.items():
        table.append(f"| `{name}` | {_typed(values[name])} | {parameter.meaning} |")
    paragraphs = [
        "## Run it yourself",
        f"```bash\nmake notebook NAME={notebook.name}\n```",
        f'{scale}Add `PARAMS="name=value …"` to change these parameters '
        "([how re-executing works](guide/reexecuting.md)).",
        "\n".join(table),
    ]
    return "\n\n".join(paragraphs)


def _download(notebook: Notebook, values: Mapping[str, Any], records: Records) -> str:
    content = nbformat.writes(standalone(notebook, values, records)).encode()
    offer = link(f"{notebook.name}.ipynb", "Download this page as a notebook.", content)
    return f"{offer}It runs in any folder, after `{INSTALL}` in a clone of the project."


def _typed(value: Any) -> str:
    if value is None:
        return "not set"
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"


INSTALL = 'pip install ".[lab,timm]"'
_NOTE = (
    f"*A page of the book of oodpaper {__version__}. It runs in any folder, after `{INSTALL}` in a "
    "clone of that project. Its first code cell has the parameters that the page was made with.*"
)
_IMPORT = "from oodpaper.book.executed import records\n"
_CARRIED = """# The other pages are not here, so this is what they recorded when the book was built.
def records(profile, source):
    if (profile, source) != {made_with!r}:
        raise ValueError("other values need the other pages: run this one in a clone")
    return {records}"""


def standalone(notebook: Notebook, values: Mapping[str, Any], records: Records) -> NotebookNode:
    """Without outputs, and with the page's values as its defaults. A reader carries `records`."""
    alone = notebook.read()
    for cell in alone.cells:
        cell.source = cell.source.replace(_IMPORT, "")
        if "parameters" in tags(cell):
            lines = (f"{n} = {v!r}  # {notebook.parameters[n].meaning}" for n, v in values.items())
            cell.source = "\n".join(lines)
    if notebook.is_reader:
        made_with = values.get("profile"), values.get("source")
        code = _CARRIED.format(made_with=made_with, records=pformat(list(map(dict, records))))
        place = next(n for n, cell in enumerate(alone.cells) if "reads-pages" in tags(cell))
        alone.cells.insert(
            place, new_code_cell(code, metadata={"jupyter": {"source_hidden": True}})
        )
    alone.cells.insert(1, new_markdown_cell(_NOTE))
    for n, cell in enumerate(alone.cells):
        cell.id = f"cell-{n}"  # not random, so that the same book is built again
    return alone
