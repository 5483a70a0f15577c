# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
# ---

# %% [markdown]
# # Accuracy against AUROC, over the length of training

# %% tags=["parameters"]
profile = None  # to train: "paper", "deep", "cpu", "demo" or file.py:name; else what is stored
source = "runs"  # "runs" may train; "finished" never does; "committed" reads only `book/results/`
seeds = None  # one network for each, such as [0,1]; by default the profile's
dataset = None  # the ID set; by default cifar10, or digits04 in the demo
ood = None  # the OOD set; by default svhn, or digits59 in the demo
lengths = None  # numbers of epochs, such as [2,8]; by default the profile's

# %% tags=["remove-cell"]
from oodpaper.book import (
    Inquiry,
    check_parameters,
    judge,
    say,
    show_figure,
    show_source,
    show_table,
)
from oodpaper.report import claims, figures, standings, style, tables
from oodpaper.report.names import pair_name
from oodpaper.report.prose import counted
from oodpaper.report.verdicts import Claim
from oodpaper.study import paper
from oodpaper.system.checks import check_choice

check_parameters(globals())

# %% [markdown]
# It would be convenient if the better classifier were always the better detector, since accuracy
# can be measured without OOD images. The paper's Appendix J tests this by training a wide residual
# network {cite:p}`zagoruyko2016` for different numbers of epochs. Each length is a training of its own,
# with a complete cosine schedule, and not a checkpoint of a longer one.
#
# The paper does not say which detector it plots. We judge by MSP, and ask whether some other length
# beats the most accurate one by more than a point of AUROC.

# %% tags=["experiment"]
ask = Inquiry(profile, source, seeds=seeds, datasets=dataset and [dataset])
if ask.own and ood:  # before any training
    check_choice("ood", ood, ask.own.profile.datasets[ask.own.profile.ablation_pair[0]].ood)
ours = ask(paper.training_length, lengths=lengths)
show_source(paper.training_length)

# %% tags=["show-input"]
trained_on, usual_ood = ours.results.profile.ablation_pair
check_choice("ood", ood or usual_ood, ours.rows["ood"].unique())
rows = ours.rows[ours.rows["ood"] == (ood or usual_ood)]
msp = standings.of_methods(rows, ["msp"])
by_length = msp.groupby("epochs")[["accuracy", "auroc"]]
mean, spread = by_length.mean(), by_length.std().mean()
most_accurate, best_detector = mean.idxmax()

# %%
figure, (left, right) = style.subplots(1, 2, height=3.9)
figures.curves(left, msp, "epochs", "accuracy")
left.set(title="Classifying", xlabel="Epochs", ylabel="ID accuracy (%)")
right.set(title=pair_name(trained_on, ood or usual_ood), xlabel="Epochs", ylabel="AUROC (%)")
style.legend(figure, figures.curves(right, rows, "epochs"))


# %% tags=["answer"]
def lengths_of_msp(rows):
    """Each length as a method, on the pair above."""
    rows = standings.of_methods(rows[rows["ood"] == (ood or usual_ood)], ["msp"])
    return rows.assign(method=rows["epochs"]) if rows["epochs"].nunique() > 1 else rows[:0]


not_the_best = Claim(
    "The most accurate classifier need not be the best detector.",
    lambda t: [[(t[n] - t[most_accurate]).mean()] for n in t if n != most_accurate],
    lengths_of_msp,
    threshold=claims.NEGLIGIBLE,
)
highest = f"{mean['auroc'].max():.1f} after {counted(best_detector, 'epoch')}"
too_short = " Every length is below the paper's shortest, so we never reach its fall."
judge(
    not_the_best,
    ours,
    paper="As training grows from 50 to 500 epochs, accuracy keeps rising, while AUROC seems to fall after 200.",
    ours=f"""Of the {counted(len(mean), "length")} of training that we tried, the classifier is most accurate after
    {counted(most_accurate, "epoch")}. There MSP's AUROC is {mean["auroc"][most_accurate]:.1f},
    {"which is also its highest" if best_detector == most_accurate else f"against a high of {highest}"}.
    We count only a gap of over one point."""
    + too_short * int(mean.index.max() < 50),
    box="answer",
)
show_figure(
    figure,
    "Figure 6",
    f"""
    ID accuracy and AUROC against the length of training. The curves are {ours.spread}. The paper's
    plot, of a WRN-40-2 on CIFAR-10 vs SVHN, prints no values and is not redrawn. {ours.stamp}
    """,
    csv=rows,
)

# %%
table = tables.metric_table({ours.label: rows}, lines=["epochs"], bold=None)
table.insert(0, "Accuracy", msp.groupby("epochs")["accuracy"].agg(tables.mean_and_spread))
show_table(
    table.rename(index=str).rename_axis("Epochs"),
    "The values in Figure 6",
    f"ID accuracy and each detector's AUROC, in percent. The figures are {ours.spread}. {ours.stamp}",
    csv=rows,
)
if ours.seeds > 1:
    say(
        f"""
        The paper also reports that AUROC varies more from one training to the next than accuracy does.
        In our runs, the standard deviation over seeds averages {spread["auroc"]:.1f} points for MSP's AUROC,
        and {spread["accuracy"]:.1f} for the accuracy.
        """
    )
