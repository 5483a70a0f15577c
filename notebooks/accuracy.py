# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
# ---

# %% [markdown]
# # In-distribution accuracy

# %% tags=["parameters"]
profile = None  # "paper", "deep", "cpu", "demo" or your file.py:name; by default that of `make all`
source = "runs"  # "runs" computes what your own runs lack; "committed" reads `book/results/`
seeds = None  # one network for each, such as [0,1]; by default the profile's
datasets = None  # the ID sets, such as [cifar10,svhn]; by default the profile's
fraction = None  # the low regime's share of each class's training images; by default 0.1
epochs = None  # the length of training; by default the profile's
references = 20  # M, the number of reference images per class

# %% tags=["remove-cell"]
from oodpaper.book import Inquiry, check_parameters, judge, say, show_source, show_table
from oodpaper.report import claims, tables
from oodpaper.report.published import published
from oodpaper.report.tables import OURS, PUBLISHED
from oodpaper.study import paper

check_parameters(globals())

# %% [markdown]
# A detector is of little use if it spoils the classifier. MSP, ODIN and Mahalanobis leave the
# prediction to the softmax. POD can make its own, by naming the class whose references are nearest,
# and POD+FT has to, since it has given up its last layer.
#
# $$
# \operatorname{Pred}_{MSP}(x) = \arg\max_i S_{soft}^i(x; 1) \tag{19}
# $$
#
# $$
# \operatorname{Pred}_{POD}(x) = \arg\min_i S_{POD}^i(x) \tag{20}
# $$
#
# $$
# \operatorname{Pred}_{POD+FT}(x) = \arg\min_i S_{POD+FT}^i(x) \tag{21}
# $$
#
# We read the paper's "about as well" as never a full point lower.

# %% tags=["experiment"]
ask = Inquiry(profile, source, seeds=seeds, datasets=datasets, fraction=fraction, epochs=epochs)
ours = ask(paper.finetuning, "untuned", "finetuned", references=references)
show_source(paper.finetuning)

# %% tags=["show-input"]
# Accuracy does not depend on the OOD set.
rows = ours.rows.dropna(subset="accuracy").drop_duplicates(["recipe", "method"])
printed = published("accuracy")
sources = {PUBLISHED: printed, OURS: rows[["regime", "id", "seed", "method", "accuracy"]]}


def accuracy_gaps(rows, method="pod"):
    """For each ID set and regime, the method's accuracy minus the softmax's."""
    accuracy = rows.pivot_table("accuracy", ["id", "regime"], "method")
    return accuracy[method] - accuracy["msp"]


pod, printed_pod = (accuracy_gaps(r, "pod") for r in (rows, printed))
tuned, printed_tuned = (accuracy_gaps(r, "pod_ft") for r in (rows, printed))

# %% tags=["answer"]
judge(
    claims.ACCURACY,
    ours,
    paper=f"POD is at most {-printed_pod.min():.1f} points less accurate than the softmax.",
    ours=f"""Where POD does worst, its accuracy is {abs(pod.min()):.1f} points
    {"below" if pod.min() < 0 else "above"} the softmax's.""",
    box="answer",
)
show_table(
    tables.metric_table(sources, "accuracy", lines=["id", "regime"], decimals=2),
    "Table G",
    f"""
    Accuracy (%) on the ID test set. Ours is {ours.spread}. The best of each line is in bold.
    {ours.stamp}
    """,
    csv=tables.tidy_sources(sources),
)

# %%
low = ask(paper.untuned, regime="low", references=references)
if low.network != ours.network:
    on_larger = accuracy_gaps(low.rows)
    say(
        f"""
        Larger networks have run on low data. There POD is at most
        {-on_larger.min():.1f} points behind the softmax. {low.stamp}
        """,
        when=on_larger.min() < 0,
        figures=on_larger,
    )
say(
    f"""
    Fine-tuning on pairs can cost more. POD+FT is up to {-printed_tuned.min():.1f} points behind the
    softmax in the paper, and up to {-tuned.min():.1f} in our runs.
    """,
    when=tuned.min() < min(pod.min(), 0),
    figures=tuned,
)
