"""The README's findings and picture, which are those of the executed front page."""

import base64

from nbformat import NotebookNode

from oodpaper.book.pages import outputs_of, record_of

START, END = "<!-- `oodpaper headline` writes from here -->", "<!-- to here -->"


def with_findings(readme: str, index: NotebookNode) -> str:
    before, start, rest = readme.partition(START)
    _, end, after = rest.partition(END)
    if not end:
        raise ValueError(f"README.md must have the lines {START} and {END} around its findings")
    texts = [
        r["text"].strip() for r in map(record_of, outputs_of(index)) if r.get("kind") == "readme"
    ]
    if not texts:
        raise ValueError("notebooks/index.py has recorded no text for the README")
    return "\n\n".join([before + start, *texts, end + after])


def picture(index: NotebookNode) -> bytes:
    """The first figure, as a PNG."""
    for output in outputs_of(index):
        if png := output.get("data", {}).get("image/png"):
            return base64.b64decode(png)
    raise ValueError("notebooks/index.py shows no figure for the README")
