# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
# ---

# %% [markdown]
# # Does pretraining settle it?

# %% tags=["parameters"]
profile = None  # "paper", "cpu" or "demo"; by default that of `make all`
source = "runs"  # "runs" computes what your own runs lack; "committed" reads `book/results/`
seeds = None  # one head for each, such as [0,1]; by default the profile's
datasets = None  # the ID sets, such as [cifar10,svhn]; by default the profile's
fraction = None  # the low regime's share of the training images; by default 0.1
backbone = None  # a timm model, which is downloaded; by default timm/resnet18.a1_in1k
side = None  # the images are resized to this many pixels; by default 112

# %% tags=["remove-cell"]
from oodpaper.book import check_parameters, say, show_figure, show_table
from oodpaper.book.beyond import describe_probes, open_pretrained, probes_note
from oodpaper.report import answers, beyond_tables, honest_tuning, regret
from oodpaper.report.figures import beyond as figures
from oodpaper.report.names import dataset_name
from oodpaper.report.prose import counted, listing, named
from oodpaper.report.trial import FROM_SCRATCH, PRETRAINED
from oodpaper.study import Experiment, beyond
from oodpaper.study.analyses import HeldOutTuning

check_parameters(globals())

# %% tags=["experiment"]
# The demo profile has no backbone. Unless one is given, it reads the committed rows.
results = open_pretrained(
    profile, source, backbone, side, seeds=seeds, datasets=datasets, fraction=fraction
)
rows = from_scratch = None
if results:
    chosen, detectors = results.profile, beyond.single_detectors()
    heads, choices = beyond.probes(chosen), beyond.choices()
    rows = results.rows(beyond.compared(chosen, heads, detectors))
    from_scratch = results.rows(beyond.compared(chosen, chosen.classifiers(), detectors))
    candidates = results.rows(beyond.compared(chosen, heads, choices))
    held_out = results.rows(Experiment(heads, choices, chosen.pairs, HeldOutTuning()))

# %%
say(str(answers.pretraining(rows, from_scratch)), box="answer")
if results:
    say(probes_note(results), box="scale")

# %%
if results:
    stamp = f"From {describe_probes(results)}."
    tables = {PRETRAINED: regret.regrets(rows), FROM_SCRATCH: regret.regrets(from_scratch)}
    flagged = [name for name in regret.FROM_IMAGENET if name in set(rows["ood"])]
    show_figure(
        figures.regret_strips(tables, flagged=flagged),
        "How far each detector trails the best, with and without pretraining",
        f"""
        Each dot is a case, which is one pair in one regime, and the number is the worst regret. On
        the right are the same cases on the {chosen.network.name} that is trained from scratch.
        {stamp}
        """,
    )

# %% [markdown]
# ## The experiment
#
# The paper trains every network from scratch, so its features know only the ID classes. Most
# classifiers today start from a pretrained backbone, whose features know far more. Perhaps one
# detector is enough there.
#
# We freeze a backbone, by default a ResNet-18 trained on ImageNet {cite:p}`wightman2021`, resize
# the images for it, and train only a linear head on its pooled features. The pairs, the regimes and
# the [sixteen untuned detectors](beyond_detectors.ipynb) stay as they were. Three cautions apply.
#
# - **TinyImageNet and STL-10 are made from ImageNet** {cite:p}`deng2009,coates2011`. They are out
#   of distribution for the head, but not new to the backbone. We flag their pairs, and give the
#   regret without them too.
# - **A seed changes very little.** The head starts from zero, since a random start would stay in
#   its logits, so a seed only orders its batches. Intervals here say nothing of another backbone.
# - **KNN has had some help.** We [limited its neighbours](beyond_detectors.ipynb) after seeing OOD
#   results. That raises its AUROC on a tenth of CIFAR-100, and so can change which is the safest.

# %%
if results:
    show_table(
        beyond_tables.regret_table(rows),
        "Ranks and regret on pretrained features",
        f"""
        Over {counted(len(tables[PRETRAINED]), "case")}, the safest first. Ranks have 95% intervals.
        “Firsts” counts outright wins. {stamp}
        """,
        csv=rows.loc[:, ~rows.columns.str.startswith("fold_")],
    )

# %%
if results and rows["id"].nunique() > 1:
    by_dataset = tables[PRETRAINED].groupby("id", sort=False)
    show_table(
        beyond_tables.regret_columns({dataset_name(name): own for name, own in by_dataset}),
        "Regret on each ID set",
        f"On pretrained features. One ID set can decide a figure that covers them all. {stamp}",
    )

# %%
if results and flagged:
    unseen = regret.regrets(regret.outside_imagenet(rows))
    show_table(
        beyond_tables.regret_columns(
            {"Without": unseen, "With": tables[PRETRAINED], FROM_SCRATCH: tables[FROM_SCRATCH]}
        ),
        "Regret without the OOD sets from ImageNet",
        f"""
        Pretrained features without and with {listing(map(dataset_name, flagged))}, and all cases
        from scratch. {stamp}
        """,
    )

# %%
if results:
    show_figure(
        figures.regret_map(tables[PRETRAINED], flagged),
        "Regret in every case, on pretrained features",
        f"""
        AUROC points behind the best detector of each column.
        {"† marks an OOD set from ImageNet." * bool(flagged)} {stamp}
        """,
    )

# %%
if results:
    means = {name: table.mean() for name, table in tables.items()}
    agreement = means[PRETRAINED].corr(means[FROM_SCRATCH], method="spearman")
    after, before = (table.groupby("id", sort=False).mean() for table in tables.values())
    on_each = listing(
        f"{answers.number(value, 2)} on {dataset_name(name)}"
        for name, value in after.corrwith(before, axis=1, method="spearman").items()
    )
    head, scratch = (
        part.query("method == 'msp'").groupby("id", sort=False)[["accuracy", "auroc"]].mean()
        for part in (rows, from_scratch)
    )
    accuracy, auroc = (
        listing(
            f"{head[metric][name]:.1f} against {scratch[metric][name]:.1f} on {dataset_name(name)}"
            for name in head.index
        )
        for metric in ("accuracy", "auroc")
    )
    say(
        f"""
        The best detector on average is {named(means[PRETRAINED].idxmin())} on pretrained features,
        and {named(means[FROM_SCRATCH].idxmin())} from scratch. The two orders of the detectors have
        a rank correlation of {answers.number(agreement, 2)} over all cases, and of {on_each}.

        A frozen backbone need not suit every ID set, and a detector that reads the logits depends
        on the head. Over both regimes, pretrained against from scratch, the ID accuracy in percent
        is {accuracy}. MSP's AUROC, for which chance is 50, is {auroc}.
        """
    )
    among = {method: f"Among {len(group)}" for method, group in choices.items()}
    gains = honest_tuning.gains(candidates, held_out, rows)
    show_table(
        beyond_tables.gains_table(gains, among),
        "Gain from choosing a detector on pretrained features",
        f"""
        In AUROC points over the best fixed detector, by the OOD images that the choice may see, as
        in [the chapter on tuning](beyond_tuning.ipynb). {stamp}
        """,
        csv=gains,
    )
