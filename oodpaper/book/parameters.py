"""A notebook's parameters: those that it declares, and values as people type them."""

import ast
import difflib
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from oodpaper.system.literals import read_value

_INJECTED = "# Parameters\n"  # how papermill starts the cell that it adds
_KINDS = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "a word",
    list: "a list, such as [0,1]",
}


class Parameter(NamedTuple):
    default: Any
    meaning: str


def declared_in(cell: str) -> dict[str, Parameter]:
    """The `name = literal  # meaning` lines of a cell."""
    lines, found = cell.splitlines(), {}
    for node in ast.parse(cell).body:
        match node:
            case (
                ast.Assign(targets=[ast.Name(id=name)], value=value)
                | ast.AnnAssign(target=ast.Name(id=name), value=ast.expr() as value)
            ):
                after = lines[(node.end_lineno or 0) - 1].encode()[node.end_col_offset :].decode()
                found[name] = Parameter(ast.literal_eval(value), after.strip().lstrip("# "))
    return found


def split_assignments(text: str) -> dict[str, str]:
    """ "a=1 b=[2, 3]" as {"a": "1", "b": "[2, 3]"}. Spaces within a value need no quotes."""
    before, *parts = re.split(r"(?:^|[\s,]+)([^\s=,]+)\s*=", text.strip())
    if before:
        raise ValueError(f"write each parameter as name=value, such as seeds=[0,1]; got {before!r}")
    names = parts[::2]
    for name in names:
        if names.count(name) > 1:
            raise ValueError(f"the parameter {name} is given twice")
    return dict(zip(names, map(str.strip, parts[1::2]), strict=True))


def understood(
    given: Mapping[str, Any], declared: Mapping[str, Parameter], owner: str = "This notebook"
) -> dict[str, Any]:
    """The values as they were meant. An unknown name or a value of the wrong kind is refused."""
    for name in given.keys() - declared.keys():
        guess = "".join(f" Did you mean {n}?" for n in difflib.get_close_matches(name, declared, 1))
        known = ", ".join(declared) or "none"
        raise ValueError(f"there is no parameter {name!r}.{guess} {owner} has: {known}")
    return {name: _value(name, value, declared[name].default) for name, value in given.items()}


def check_injected(namespace: dict[str, Any]) -> None:
    """Check what papermill has injected into a notebook's globals.

    Papermill only warns of an unknown name, and passes `-p seeds [0,1]` on as a string.
    """
    cells = namespace.get("In", [])  # IPython's history
    for before, cell in zip(cells, cells[1:], strict=False):
        if cell.startswith(_INJECTED):
            names = re.findall(r"^(\w+) = ", cell, re.MULTILINE)
            namespace.update(understood({n: namespace[n] for n in names}, declared_in(before)))
            break


def _value(name: str, given: Any, default: Any) -> Any:
    value = read_value(read_value(given))  # twice, for a value that reaches us in quotes
    kind = list if isinstance(default, tuple) else type(default)
    allowed = (int, float) if kind is float else (kind,)
    if kind in _KINDS and type(value) not in allowed:
        raise ValueError(f"{name} must be {_KINDS[kind]}; got {given!r}")
    return value
