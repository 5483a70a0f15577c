import base64
import io
import re

import pandas as pd
import pytest
from bs4 import BeautifulSoup
from markdown_it import MarkdownIt

from oodpaper.book import show_table
from oodpaper.book.show import ON_THE_BOOKS_ROWS, remark, tidied
from oodpaper.report import tables
from oodpaper.report.published import published
from oodpaper.report.standings import TABLE_1
from tests.simulated_rows import exact


@pytest.fixture
def shown(monkeypatch):
    """Shows a table. Returns its HTML, and the rows that its link downloads."""

    def show(table):
        bundles = []
        monkeypatch.setattr("IPython.display.display", lambda bundle, **_: bundles.append(bundle))
        show_table(table, "Table 8", "A caption.")
        html = bundles[-1]["text/html"]
        content = base64.b64decode(re.search('base64,([^"]*)', html)[1])
        return BeautifulSoup(html, "html.parser"), pd.read_csv(io.BytesIO(content))

    return show


def test_a_users_name_stays_text(shown):
    names = ["<b>mine</b>", "=1+A1"]
    html, csv = shown(pd.DataFrame({"Name": names, "Gain": [-1.5, 2.0]}))
    assert [cell.text for cell in html.select("td")] == [names[0], "−1.5", names[1], "2.0"]
    assert csv.to_dict("list") == {"Name": [names[0], "'=1+A1"], "Gain": [-1.5, 2.0]}


def test_a_table_has_the_mean_the_spread_the_best_and_what_is_not_run(shown):
    rows = pd.DataFrame(
        [("x", "msp", 0, 70), ("x", "msp", 1, 74), ("x", "pod", 0, 80), ("x", "pod", 1, 80)]
        + [("y", "msp", 0, 60), ("y", "msp", 1, 60)],
        columns=["ood", "method", "seed", "auroc"],
    )
    html, _ = shown(tables.metric_table({"Ours": rows}, lines=["ood"]))
    cells = [cell.text.replace("\xa0", " ") for cell in html.select("td")]
    assert cells == ["72.0 ±2.8", "80.0 ±0.0", "60.0 ±0.0", "not run"]
    assert [cell.text for cell in html.select("strong")] == ["80.0", "60.0"]


def test_the_other_metric_breaks_a_tie_for_the_bold():
    rows = pd.DataFrame({"method": [*"abc"], "auroc": [80.04, 79.96, 70], "fnr95": [30, 20, 20]})
    for metric, bold in [("auroc", "highest"), ("fnr95", "lowest")]:
        table = tables.metric_table({"": rows.assign(ood="x")}, metric, ["ood"], bold=bold)
        assert [cell.best for cell in table.iloc[0]] == [False, True, False]
    regrets = tables.regret_map({"": pd.DataFrame([[0, 0], [0, 1]]).rename_axis("ood")})
    assert [cell.best for cell in regrets.to_numpy().flat] == [False, False, True, False]


def test_the_leader_of_each_match_up_is_bold(shown):
    sources = {"Printed": published("wins").query("table == '1'"), "Again": published("results")}
    html, _ = shown(tables.win_table(sources, TABLE_1))
    wins = [int(cell.text.removesuffix("/16")) for cell in html.select("strong")]
    assert len(wins) == 2 * 12 and min(wins) > 8


def test_a_win_tables_file_has_plain_numbers_under_one_header(shown):
    rows = exact({"x": [90, 60], "y": [80, 70]})
    rows.loc[(rows["method"] == "x") & (rows["seed"] == 0), "auroc"] = 75
    _, csv = shown(tables.win_table({"Ours": rows}, ["x", "y"]))
    assert csv.iloc[0].dropna().to_dict() == {
        "Regime": "Full data",
        "Detector": "x",
        "y: wins": 1,
        "y: fewest wins of a seed": 1,
        "y: most wins of a seed": 1,
        "y: pairs": 2,
    }


@pytest.mark.parametrize(
    ("on_the_books_rows", "tested", "text", "kinds"),
    [
        ("1", True, "Read.", []),
        ("1", False, "", ["untrue remark"]),
        ("", True, "", []),
        ("", False, "", []),
    ],
)
def test_a_remark_shows_only_on_the_books_own_rows(
    monkeypatch, on_the_books_rows, tested, text, kinds
):
    shown = []
    monkeypatch.setenv(ON_THE_BOOKS_ROWS, on_the_books_rows)
    monkeypatch.setattr(
        "IPython.display.display", lambda bundle, metadata, **_: shown.append((bundle, metadata))
    )
    remark("Read.", tested=tested)
    assert "".join(part for bundle, _ in shown for part in bundle.values()) == text
    assert [metadata["oodpaper"]["kind"] for _, metadata in shown if metadata] == kinds


@pytest.mark.parametrize(
    ("text", "items"),
    [
        ("It wins on only\n1. That is few.", 0),
        ("- It wins\n  5.", 1),
        ("Do:\n1. This.\n2. That.", 2),
    ],
)
def test_a_figure_that_ends_a_wrapped_sentence_starts_no_list(text, items):
    html = MarkdownIt().render(tidied(text))
    assert html.count("<li>") == items
