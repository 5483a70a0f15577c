"""The whole book on the committed rows. Notebooks that `make book` has executed are reused."""

import base64
import io
import re

import pandas as pd
import pytest
from nbformat.v4 import new_notebook

from oodpaper.book import readme
from oodpaper.book.downloads import meanings
from oodpaper.book.executed import execute_book, records_in
from oodpaper.book.pages import outputs_of
from oodpaper.report.verdicts import CONTRADICTED, NOT_SEEN, NOT_TESTED, REPRODUCED, TOO_CLOSE
from tests.tiny_study import ROOT


@pytest.fixture(scope="module")
def executed():
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(ROOT)
        patch.delenv("OODPAPER_RESULTS", raising=False)
        return execute_book()


def test_every_remark_is_true_on_the_committed_rows(executed):
    records = records_in(executed)
    assert {"answer", "claim", "item"} <= {record["kind"] for record in records}
    assert [(r["page"], r["text"]) for r in records if r["kind"] == "untrue remark"] == []


def test_each_claim_has_one_verdict_in_the_whole_book(executed):
    judged = [record for record in records_in(executed) if record["kind"] == "claim"]
    verdicts = {record["statement"]: record["verdict"] for record in judged}
    assert len(judged) == len(verdicts) == 14 and NOT_TESTED not in verdicts.values()
    words = "|".join([REPRODUCED, TOO_CLOSE, NOT_SEEN, CONTRADICTED])
    for name, notebook in executed.items():
        data = [output.get("data", {}) for output in outputs_of(notebook)]
        text = "\n".join(d.get("text/markdown") or d.get("text/html", "") for d in data)
        for line in text.splitlines():
            for statement in (statement for statement in verdicts if statement in line):
                assert set(re.findall(words, line)) <= {verdicts[statement]}, (name, statement)
        own = [record["verdict"] for record in judged if name in (record["page"], "index")]
        assert sorted(re.findall(r'class="verdict [^>]*>([^<]*)', text)) == sorted(own), name


def test_the_readmes_findings_are_those_of_the_committed_rows(executed):
    text = (ROOT / "README.md").read_text(encoding="utf-8")
    assert readme.with_findings(text, executed["index"]) == text, "run `oodpaper headline`"


def test_a_readme_without_the_marks_is_refused():
    with pytest.raises(ValueError, match="must have the lines"):
        readme.with_findings(f"# Title\n\n{readme.START}\n\nAll the rest.", new_notebook())


def test_every_column_of_downloaded_rows_is_explained(executed):
    link = r'-rows.csv" href="data:text/csv;base64,([^"]*)"'
    columns = {
        re.sub(r"^fold_\d+$", "fold_k", column)
        for notebook in executed.values()
        for output in outputs_of(notebook)
        for content in re.findall(link, output.get("data", {}).get("text/html", ""))
        for column in pd.read_csv(io.BytesIO(base64.b64decode(content)), nrows=0)
    }
    assert "auroc" in columns and columns - meanings().keys() == set()
