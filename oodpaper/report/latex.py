"""A table as LaTeX, in which a user's text stays text."""

import re
from dataclasses import replace
from numbers import Real
from textwrap import TextWrapper
from typing import Any

import pandas as pd
from pylatexenc import latexencode

from oodpaper.report.tables import Cell, as_cell, is_numeric, label_names
from oodpaper.system.checks import check_choice

_WRAPPED_FROM = 40  # characters in a cell
_TURNED_FROM = 10  # columns of numbers
# Left to itself, the library lets `[` or `*` become an option of the `\\` before it, `--` a dash,
# and `|` a dash too.
_OWN_RULES = [(re.compile(r"[\[*`]|-(?=-)"), r"{\g<0>}"), (re.compile(r"\|"), r"\\textbar")]
_ENCODER = latexencode.UnicodeToLatexEncoder(
    conversion_rules=[
        latexencode.UnicodeToLatexConversionRule(latexencode.RULE_REGEX, _OWN_RULES),
        "defaults",
    ],
    unknown_char_warning=False,  # such as Chinese, which is kept for an engine that can set it
)


def as_latex(
    table: pd.DataFrame,
    caption: str = "",
    label: str = "",
    bold: str | None = None,
    decimals: int = 1,
) -> str:
    """A `table` environment with booktabs' rules, which shrinks if the page is too small for it.

    Args:
        table: Numbers or words. Its index labels the lines, unless it merely counts them.
        caption: Plain text.
        label: What `\\ref` calls it, such as "tab:auroc".
        bold: "highest" or "lowest" marks the best of each line's numbers, as they are printed.
    """
    check_choice("bold", bold or "highest", ["highest", "lowest"])
    if not re.fullmatch(r"[\w:.-]*", label, re.ASCII):
        raise ValueError(f"a label may hold letters, digits and : . - _ only; got {label!r}")
    names = label_names(table)
    kinds = [_kind(column) for _, column in table.items()]
    turned = kinds.count("r") >= _TURNED_FROM
    head = [_escaped(name or "") for name in names]
    head += [_heading(name, kind, turned) for name, kind in zip(table.columns, kinds, strict=True)]

    lines, above = [], ()
    for index, *values in table.itertuples(name=None):
        key = _parts(index) if len(names) > 1 else (index,) * len(names)
        if len(names) > 1 and above and key[0] != above[0]:
            lines.append(r"\addlinespace")
        repeated = [n < len(key) and key[:n] == above[:n] for n in range(1, len(key) + 1)]
        labels = ["" if same else _escaped(part) for part, same in zip(key, repeated, strict=True)]
        lines.append(
            " & ".join([*labels, *map(_data, _cells(values, bold, decimals), kinds)]) + r" \\"
        )
        above = key

    is_shaded = any(r"\cellcolor" in line for line in lines)
    parts = [
        rf"% Needs \usepackage{{booktabs,graphicx{',colortbl' * is_shaded}}}",
        r"\begin{table}[htbp]",
        r"\centering\small\setlength{\tabcolsep}{4pt}\setlength{\belowcaptionskip}{4pt}",
        rf"\caption{{{_escaped(caption)}}}" * bool(caption) + rf"\label{{{label}}}" * bool(label),
        r"\resizebox*{!}{\ifdim\totalheight>.8\textheight.8\textheight\else\totalheight\fi}{%",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{'l' * len(names)}{''.join(kinds)}}}",
        *[r"\toprule", " & ".join(head) + r" \\", r"\midrule", *lines, r"\bottomrule"],
        r"\end{tabular}}}",
        r"\end{table}",
    ]
    return "".join(f"{part}\n" for part in parts if part)


def _cells(values: list[Any], bold: str | None, decimals: int) -> list[Cell]:
    cells = [as_cell(value, decimals) for value in values]
    printed = {n: round(float(v), decimals) for n, v in enumerate(values) if isinstance(v, Real)}
    if bold:
        numbers = pd.Series(printed, dtype=float)
        for n in numbers.index[numbers == (numbers.max() if bold == "highest" else numbers.min())]:
            cells[n] = replace(cells[n], best=True)
    return cells


def _data(cell: Cell, kind: str) -> str:
    first, _, second = cell.text.partition("\n")
    mean, plus_minus, spread = first.partition(" ± ")
    text = rf"\textbf{{{_escaped(mean)}}}" if cell.best else _escaped(mean)
    text += rf"\,{{\scriptsize$\pm${_escaped(spread)}}}" if plus_minus else ""
    if second:
        text = _stacked([text, rf"{{\scriptsize {_escaped(second)}}}"], "t", kind)
    if cell.shade is None:
        return text
    return rf"\cellcolor[gray]{{{1 - 0.4 * min(max(cell.shade, 0), 1):.2f}}}{text}"


def _kind(column: pd.Series) -> str:
    if is_numeric(column):
        return "r"
    is_long = any(len(str(value).partition("\n")[0]) >= _WRAPPED_FROM for value in column)
    return r"p{.45\linewidth}" if is_long else "l"


def _heading(name: Any, kind: str, turned: bool) -> str:
    """On several lines, so that it is little wider than the numbers under it."""
    wrapper = TextWrapper(24 if turned else 10, break_long_words=False, break_on_hyphens=False)
    lines = [line for part in _parts(name) for line in wrapper.wrap(str(part))]
    text = _stacked(list(map(_escaped, lines)), "b", "l" if turned else kind)
    return rf"\rotatebox{{90}}{{{text}}}" if turned else text


def _stacked(lines: list[str], baseline: str, kind: str) -> str:
    text = r" \\ ".join(lines)
    stack = rf"\begin{{tabular}}[{baseline}]{{@{{}}{kind}@{{}}}}{text}\end{{tabular}}"
    return stack if len(lines) > 1 else text


def _parts(key: Any) -> tuple[Any, ...]:
    return key if isinstance(key, tuple) else (key,)


def _escaped(text: Any) -> str:
    return _ENCODER.unicode_to_latex(re.sub(r"[\s\x00-\x1f\x7f]+", " ", str(text)))
