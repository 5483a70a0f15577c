"""What a notebook of the book calls. `book/guide/reexecuting.md` says how to write one."""

from oodpaper.book.evidence import Evidence, Inquiry
from oodpaper.book.findings import answer, judge
from oodpaper.book.show import remark, say, show_algorithm, show_figure, show_source, show_table
from oodpaper.book.what_if import check_parameters

__all__ = [
    "Evidence",
    "Inquiry",
    "answer",
    "check_parameters",
    "judge",
    "remark",
    "say",
    "show_algorithm",
    "show_figure",
    "show_source",
    "show_table",
]
