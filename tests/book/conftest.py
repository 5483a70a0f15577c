import base64
import io
import re
import shutil

import pandas as pd
import pytest
import torch

from oodpaper.book.notebooks import Notebook, tags
from tests.tiny_study import ROOT


@pytest.fixture
def page(monkeypatch):
    """Runs a notebook in this process. Returns its variables, `text`, `records` and `files`."""
    threads = torch.get_num_threads()

    def run(name, folder=ROOT / "notebooks", **parameters):
        shown, variables = [], {"__name__": "__main__"}
        monkeypatch.setattr(
            "IPython.display.display",
            lambda bundle, metadata, **_: shown.append((bundle, metadata)),
        )
        monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)
        for cell in Notebook.named(name, folder).read().cells:
            if cell.cell_type == "code":
                exec(cell.source, variables)
                variables |= parameters if "parameters" in tags(cell) else {}
        text = " ".join(b.get("text/markdown") or b.get("text/html", "") for b, _ in shown)
        files = re.findall(r'download="([^"]*)" href="data:text/csv;base64,([^"]*)"', text)
        text = " ".join(re.sub(r'href="data:[^"]*"|```.*?```', "", text, flags=re.S).split())
        assert not re.search(r"\b(nan|NaN|inf|None)\b", text)
        return variables | {
            "text": text,
            "records": [metadata["oodpaper"] for _, metadata in shown if "oodpaper" in metadata],
            "files": {n: pd.read_csv(io.BytesIO(base64.b64decode(data))) for n, data in files},
        }

    yield run
    torch.set_num_threads(threads)


@pytest.fixture
def results(tmp_path, monkeypatch):
    """Copies profiles' committed rows to a folder that a test may change."""
    monkeypatch.setenv("OODPAPER_RESULTS", str(tmp_path / "results"))

    def copy(*profiles):
        for name in profiles:
            shutil.copytree(ROOT / "book" / "results" / name, tmp_path / "results" / name)
        return tmp_path / "results"

    return copy
