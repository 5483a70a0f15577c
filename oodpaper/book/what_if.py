"""The box that opens a re-executed page: what was changed, and each answer before and after.

It is made in the kernel, so papermill and JupyterLab show it too. It starts with the changed
values, and grows as the page's cells give their answers.
"""

import json
import os
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar

from oodpaper.book.before import Before, replay
from oodpaper.book.evidence import Evidence, Inquiry
from oodpaper.book.findings import badge
from oodpaper.book.parameters import check_injected, declared_in
from oodpaper.book.show import ON_THE_BOOKS_ROWS
from oodpaper.report.names import detector_name
from oodpaper.report.prose import listing, literal
from oodpaper.runner.recipes import plain
from oodpaper.system.folders import project_root

# These say which networks and images to use, so both sides take the reader's.
_SHARED = {"profile", "source", "seeds", "datasets", "dataset"}
_ANSWER = "::::{div} answer\n"
Answers = dict[str, str]  # Markdown, by the claim's statement, or by "" for the page's answer


def check_parameters(namespace: dict[str, Any]) -> None:
    """Check the parameters, and show what they change. Call it with `globals()`, after them."""
    check_injected(namespace)
    is_in_a_book = ON_THE_BOOKS_ROWS in os.environ
    if "get_ipython" in namespace and not is_in_a_book:
        WhatIf.stop()
        if cells := _the_books_cells(namespace["In"][-1], namespace):
            WhatIf(cells, namespace).start()


class WhatIf:
    _watching: ClassVar["WhatIf | None"] = None

    def __init__(self, cells: list[str], namespace: dict[str, Any]) -> None:
        self.namespace, self.shell = namespace, namespace["get_ipython"]()
        self.defaults = {name: each.default for name, each in declared_in(cells[0]).items()}
        self.values = {name: namespace.get(name, value) for name, value in self.defaults.items()}
        self.changed = [name for name, value in self.values.items() if value != self.defaults[name]]
        shared = {name: value for name, value in self.values.items() if name in _SHARED}
        stand_ins = {"Inquiry": self._inquiry, "show_figure": _close, "show_table": _skip}
        self.steps = replay(cells, shared, stand_ins)
        self.before: Answers = {}
        self.after: Answers = {}
        self.asking: Before | None = None
        self.obstacle, self.is_outdated = "", False

    def start(self) -> None:
        from IPython.display import DisplayHandle

        self.box = DisplayHandle()
        if self.changed:
            self.box.display(**self._bundle(self._text()))
        WhatIf._watching = self
        self.shell.events.register("post_run_cell", self._after_cell)
        if hasattr(self.shell.display_pub, "register_hook"):  # a terminal's has none
            self.shell.display_pub.register_hook(self._note)

    @classmethod
    def stop(cls) -> None:
        if watching := cls._watching:
            watching.shell.events.unregister("post_run_cell", watching._after_cell)
            with suppress(AttributeError):
                watching.shell.display_pub.unregister_hook(watching._note)
            cls._watching = None

    def _note(self, message: dict[str, Any]) -> dict[str, Any]:
        if found := _answer_in(message["content"]["data"], message["content"]["metadata"]):
            self.after |= found
            self.is_outdated = True
        return message

    def _after_cell(self, result: Any) -> None:
        if _declares(result.info.raw_cell, self.defaults):  # JupyterLab has run that cell again
            self.stop()
            if self.changed:
                self.box.update(**self._bundle("The parameters were set again: run all cells."))
        elif self.is_outdated and set(self.changed) - _SHARED:
            self.is_outdated = False
            self._catch_up()
            self.box.update(**self._bundle(self._text()))

    def _catch_up(self) -> None:
        from IPython.utils.capture import capture_output

        while self.after.keys() - self.before.keys() and not self.obstacle:
            try:
                with capture_output(stderr=False) as captured:
                    next(self.steps)
            except StopIteration:
                return
            except Exception as error:  # the page itself is right without a comparison
                self.obstacle = str(error).rstrip(".") or type(error).__name__
            for output in captured.outputs:
                self.before |= _answer_in(output.data, output.metadata or {})

    def _inquiry(self, profile: str | None, source: str, **adjustments: Any) -> Before | Inquiry:
        if (profile, source) != (self.values["profile"], self.values["source"]):
            return Inquiry(profile, source, **adjustments)
        after = next(value for value in self.namespace.values() if isinstance(value, Inquiry))
        self.asking = Before(after, profile)
        return self.asking

    def _text(self) -> str:
        changes = [
            f"`{name}` is {_typed(self.values[name])}"
            + f" in place of {_typed(self.defaults[name])}" * (self.defaults[name] is not None)
            for name in self.changed
        ]
        pairs = self.asking.pairs if self.asking else []
        parts = [f"**What changed.** {listing(changes)}. {_basis(pairs)}".strip()]
        parts += [_moved(*pairs[0])] if pairs else []
        for key in filter(self.before.__contains__, self.after):
            before, after = self.before[key], self.after[key]
            lines = f"- *Before.* {before}\n- *After.* {after}"
            lines = f"- *Unchanged.* {after}" if before == after else lines
            parts.append(f"**{key or 'The answer.'}**\n\n{lines}")
        if self.obstacle:
            parts.append(f"Not every answer has a “before”: {literal(self.obstacle)}.")
        return "\n\n".join(filter(None, parts))

    @staticmethod
    def _bundle(text: str) -> dict[str, Any]:
        from markdown_it import MarkdownIt

        shown = {"text/markdown": f"::::{{div}} changed\n{text}\n::::"}
        shown["text/html"] = MarkdownIt().render(text)
        return {"obj": shown, "raw": True, "metadata": {"oodpaper": {"kind": "change"}}}


def _the_books_cells(caller: str, namespace: Mapping[str, Any]) -> list[str]:
    """The code of the page that has this cell, from its parameters on; none outside a clone.

    It is read as git has it, because JupyterLab saves a reader's values over the book's.
    """
    for path in sorted((project_root() / "notebooks").glob("*.py")):
        if caller.strip() in path.read_text(encoding="utf-8"):
            import jupytext

            cells = jupytext.reads(_as_committed(path), "py:percent").cells
            code = [cell for cell in cells if cell.cell_type == "code"]
            has_parameters = code and "parameters" in code[0].metadata.get("tags", [])
            if has_parameters and declared_in(code[0].source).keys() <= namespace.keys():
                return [cell.source for cell in code]
    return []


def _as_committed(path: Path) -> str:
    with suppress(OSError, subprocess.CalledProcessError):  # a clone may have come as an archive
        command = ["git", "-C", str(path.parent), "show", f"HEAD:./{path.name}"]
        return subprocess.run(command, capture_output=True, check=True, encoding="utf-8").stdout
    return path.read_text(encoding="utf-8")


def _declares(cell: str, names: Mapping[str, Any]) -> bool:
    with suppress(SyntaxError, ValueError):
        return declared_in(cell).keys() == names.keys()
    return False


def _answer_in(data: Mapping[str, Any], metadata: Mapping[str, Any]) -> Answers:
    record, markdown = metadata.get("oodpaper", {}), data.get("text/markdown", "")
    if record.get("kind") == "claim":
        return {record["statement"]: f"{record['text']} {badge(record['verdict'])}"}
    if markdown.startswith(_ANSWER):
        return {"": " ".join(markdown.removeprefix(_ANSWER).removesuffix("::::").split())}
    return {}


def _moved(before: Evidence, after: Evidence) -> str:
    """An answer may be a count that a small change leaves alone. A grid has no one mean."""
    means = []
    for rows in (before.rows, after.rows):
        if not {"auroc", "detector"} <= set(rows):
            return ""
        by_method = rows.groupby("method", sort=False)
        means.append(by_method["auroc"].mean()[by_method["detector"].nunique() == 1])
    moved = [
        f"from {old:.2f} to {new:.2f} for {literal(detector_name(str(method)))}"
        for method, old in means[0].items()
        if round(new := means[1].get(method, old), 2) != round(old, 2)
    ]
    return f"The mean AUROC goes {listing(moved)}." if moved else ""


def _basis(pairs: list[tuple[Evidence, Evidence]]) -> str:
    """A page may ask several questions, each with networks of its own."""
    if not pairs:
        return ""
    extents = dict.fromkeys(f"{after.origin} ({after.extent})" for _, after in pairs)
    about = max(after.about_the_sample for _, after in pairs)
    if all(before.origin == after.origin for before, after in pairs):
        return f"Before and after are both from {listing(extents, 'or')}.{about}"
    return (
        f"“After” is from {listing(extents, 'or')}. Your runs lack the networks of “before”, so "
        "that is from the committed rows of the same profile, seeds and images."
    )


def _typed(value: Any) -> str:
    value = plain(value)
    return f"`{value if isinstance(value, str) else json.dumps(value, default=str)}`"


def _close(figure: Any, *arguments: Any, **options: Any) -> None:
    from matplotlib import pyplot

    pyplot.close(figure)


def _skip(*arguments: Any, **options: Any) -> None:
    """A table holds no answer, and takes long to draw."""
