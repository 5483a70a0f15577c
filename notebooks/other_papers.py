# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
# ---

# %% [markdown]
# # Our scores beside other papers'

# %% tags=["parameters"]
profile = None  # to train: "paper", "deep", "cpu", "demo" or file.py:name; else what is stored
source = "runs"  # "runs" may train; "finished" never does; "committed" reads only `book/results/`

# %% tags=["remove-cell"]
import pandas as pd

from oodpaper.book import Inquiry, answer, check_parameters, show_table
from oodpaper.report import tables
from oodpaper.report.names import pair_name
from oodpaper.report.prose import counted, named
from oodpaper.report.published import published
from oodpaper.report.tables import NOT_RUN
from oodpaper.study import beyond

check_parameters(globals())

# %% [markdown]
# Mahalanobis and ODIN were first published on a DenseNet-100 {cite:p}`lee2018,liang2018`, like two of
# [our public networks](beyond_scale.ipynb). Our method differs from theirs, so a gap does not refute them.
# We could not obtain the tables of the checkpoints' own authors.

# %% tags=["experiment"]
keys = ["network", "id", "ood", "method"]
found = Inquiry(profile, source).by_profile(beyond.ladder, "public")
measured = pd.concat(found.values() or [pd.DataFrame(columns=[*keys, "auroc"])])
measured = measured.drop_duplicates(keys)[[*keys, "auroc"]]
beside = published("public").dropna(subset="auroc").merge(measured, on=keys, suffixes=("", "_ours"))
beside["paper"] = beside["source"].str.split(",").str[0]

# %% tags=["answer"]
if beside.empty:
    answer(f"The public DenseNets are {NOT_RUN}, so there is nothing to compare.", None)
else:
    gap = (beside["auroc"] - beside["auroc_ours"]).abs()
    widest = beside.loc[gap.idxmax()]
    answer(
        f"""
        We ran untuned detectors on the kind of network for which earlier papers give figures. Over
        {counted(len(gap), "figure")}, our AUROC differs from theirs by a median of {gap.median():.1f} points. The widest
        gap is {gap.max():.0f} points, for {named(widest["method"])} on {pair_name(widest["id"], widest["ood"])}.
        Gaps are to be expected: those papers tune on OOD images and give Mahalanobis several layers, and two
        of our test sets [stand in](what_was_run.ipynb#images) for theirs. Even [the way of shrinking
        TinyImageNet](what_was_run.ipynb#does-the-way-of-shrinking-tinyimagenet-matter) moves a score.
        """,
        "public DenseNet-100 checkpoints, each trained once",
    )
    table = beside.pivot_table("auroc", keys[1:], "paper", sort=False)
    table["Public DenseNet-100, our scores"] = beside.groupby(keys[1:])["auroc_ours"].first()
    show_table(
        tables.readable(table.astype(object).fillna("–")),
        "DenseNet-100 here and elsewhere",
        "AUROC (%). The file of rows gives each published setting.",
        csv=beside,
    )
