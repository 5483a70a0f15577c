"""The figures printed in Tajwar et al. (2021). Metrics are in percent."""

from importlib.resources import files

import pandas as pd

from oodpaper.system.checks import check_choice

TABLES = {
    "results": "Tables 8 and 9",
    "wins": "Tables 1 and 2",
    "training": "Table 3",
    "odin_tuned": "Table 5",
    "mahalanobis_tuned": "Table 6",
    "pod_schemes": "Tables E.2, E.3 and 7",
    "accuracy": "Table G",
    "toys": "Section 4.1 and Table E.2",
    "public": "other papers' figures for the public networks, each with its source",
}


def published(name: str) -> pd.DataFrame:
    """One of `TABLES`, as tidy rows."""
    check_choice("name", name, TABLES)
    with (files(__name__) / f"{name}.csv").open(encoding="utf-8") as file:
        return pd.read_csv(file, dtype={"table": str})
