"""A page's notebook as a reader downloads it, to run where there is no clone."""

from collections.abc import Mapping, Sequence
from pprint import pformat
from typing import Any

from nbformat import NotebookNode
from nbformat.v4 import new_code_cell, new_markdown_cell

from oodpaper.book.execute import Notebook, tags
from oodpaper.version import __version__

Records = Sequence[Mapping[str, Any]]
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


def standalone(notebook: Notebook, given: Mapping[str, Any], records: Records) -> NotebookNode:
    """Without outputs, and with the page's values as its defaults. A reader carries `records`."""
    values = {name: given.get(name, default) for name, (default, _) in notebook.parameters.items()}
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
