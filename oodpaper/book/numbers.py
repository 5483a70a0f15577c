"""The paper's numbers, such as "Table 7" and "Table E.3", which items carry as their titles."""

import re
from collections.abc import Iterable
from typing import Any

Item = dict[str, Any]  # a record of the kind "item"
_FORMS = ["Table", "Figure", "Algorithm"]


def has_number(item: Item) -> bool:
    return bool(re.fullmatch(rf"({'|'.join(_FORMS)}) [\dA-Z][.\d]*", item["title"]))


def in_order(items: Iterable[Item]) -> list[Item]:
    """Those that have a number: tables first, 9 before 10, and the appendices' letters last."""

    def place(item: Item) -> tuple[int, str]:
        form, number = item["title"].split()
        return _FORMS.index(form), re.sub(r"\d+", lambda digits: digits[0].zfill(3), number)

    return sorted(filter(has_number, items), key=place)
