"""The pages of a book that is built before the study has finished."""

from collections.abc import Mapping

from nbformat import NotebookNode
from nbformat.v4 import new_code_cell, new_markdown_cell, new_output

_WHOLE = "**Not run.** Your runs have not got as far as this page."
_REST = "**The rest of this page is not run.** Your runs have not got this far."
_REMEDY = "`make all` carries on with them."


def stopped(executed: NotebookNode) -> NotebookNode:
    """The output of a notebook that raised `NotRunError`, with a notice in place of the error."""
    cells = [
        c for c in executed.cells if "papermill-error-cell-tag" not in c.metadata.get("tags", [])
    ]
    place = next(n for n, cell in enumerate(cells) if _has(cell, "error"))
    cells[place].outputs = []
    records = [o.metadata.get("oodpaper", {}) for c in cells for o in _has(c, "display_data")]
    has_answer = any(record.get("kind") in ("answer", "claim") for record in records)
    text, box = (_REST, "changed") if has_answer else (_WHOLE, "answer")
    record = {} if has_answer else {"kind": "answer", "text": "Not run.", "scale": "unfinished"}
    shown = {"text/markdown": f"::::{{div}} {box}\n{text} {_REMEDY}\n::::"}
    notice = new_code_cell("# Not run.", metadata={"tags": ["remove-input", box]})
    notice.outputs = [new_output("display_data", shown, metadata={"oodpaper": record})]
    executed.cells = [*cells[:place], notice, *cells[place:]]
    executed.metadata["not_run"] = "in part" if has_answer else "wholly"
    return executed


def overview(executed: Mapping[str, NotebookNode]) -> list[NotebookNode]:
    """A cell for the front page that lists such pages, if there are any."""
    links = [
        f"[]({name}.ipynb)" + " (in part)" * (extent == "in part")
        for name, notebook in executed.items()
        if (extent := notebook.metadata.get("not_run"))
    ]
    text = f"**This book shows unfinished runs.** {_REMEDY} Not run: {'; '.join(links)}."
    return [new_markdown_cell(f":::{{div}} changed\n{text}\n:::")] if links else []


def _has(cell: NotebookNode, kind: str) -> list[NotebookNode]:
    return [output for output in cell.get("outputs", []) if output.output_type == kind]
