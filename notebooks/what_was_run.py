# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
# ---

# %% [markdown]
# # What was run

# %% tags=["parameters"]
profile = None  # to train: "paper", "deep", "cpu", "demo" or file.py:name; else what is stored
source = "runs"  # "runs" may train; "finished" never does; "committed" reads only `book/results/`

# %% tags=["remove-cell"]
from contextlib import suppress

import pandas as pd

from oodpaper.book import Inquiry, check_parameters, say, show_table
from oodpaper.report import resampler_trial
from oodpaper.report.names import dataset_name, network_name, regime_name
from oodpaper.report.prose import counted, listing, literal, named, share
from oodpaper.report.standings import DISTANCE
from oodpaper.report.tables import PUBLISHED, Cell, metric_table
from oodpaper.runner.plan import duration
from oodpaper.study import PROFILES, Committed, Kept, beyond, paper
from oodpaper.study.committed import NotCommittedError

check_parameters(globals())

# %% [markdown]
# ## Networks
#
# | Networks | Used in |
# |---|---|
# | Classifiers | Tables 1, 2, 5, 6, 8, 9, E.3 and G; Figures 3 to 5; most of the second part |
# | POD+FT | its column of Tables 8, 9 and G; Table 7 |
# | Random subset | [The first tenth, or a random one?](subset.ipynb) |
# | Training length | Figure 6 |
# | Sweeps | [When does the order flip?](beyond_flips.ipynb) |
# | Pretrained features | [Does pretraining settle it?](beyond_pretraining.ipynb) |
# | Public networks | [Does scale explain it?](beyond_scale.ipynb); others trained them |
#
# The book's reference is the `deep` profile, a quarter-width ResNet-34: a table or figure shows it
# wherever it has the rows. Our runs of the paper's own ResNet-34 stand beside it, and take the lead once
# they cover both regimes. The smaller `cpu` profile answers only where nothing larger has run. Each
# [verdict](verdicts.md) is reached on the largest network that can test its claim.
#
# Tables 8, 9 and G show each method over all the seeds that it has. Other tables take the seeds that are
# complete for everything that they compare.
#
# The toys, the audit and the small networks of [Four detectors](methods.ipynb) and [Your own
# detector](own_detector.ipynb) are computed afresh by their pages, on the CPU.

# %% tags=["experiment"]
groups = {
    "untuned": "Classifiers",
    "finetuned": "POD+FT",
    "subset": "Random subset",
    "length": "Training length",
    "sweep": "Sweeps",
    "pretrained": "Pretrained features",
    "dinov2": "Pretrained features",
    "public": "Public networks",
    "more_networks": "Your further networks",
}
results = Inquiry(profile, source).own
records, summaries = [], {}
for each in [results] if results else map(Committed, PROFILES.values()):
    summaries[each.profile.name] = literal(each.profile.summary)
    experiments = paper.experiments(each.profile) | beyond.experiments(each.profile)
    for name in filter(experiments.__contains__, groups):
        for recipe in experiments[name].networks:
            line = {"profile": each.profile.name, "group": groups[name], "recipe": recipe.key}
            with suppress(FileNotFoundError):  # then it is planned, but not run
                record = each.record(recipe)
                line |= {
                    key: record.get(key)
                    for key in ("name", "parameters", "seconds", "cpu_seconds", "finished")
                }
                line |= {
                    "network": recipe.network.name,
                    "id": recipe.dataset,
                    "seed": recipe.seed,
                    "epochs": recipe.epochs,
                }
                line |= {
                    "device": "; ".join(record.get("devices", [])),
                    "torch": record["versions"]["torch"],
                }
            records.append(line)
planned = pd.DataFrame(records).drop_duplicates(["profile", "recipe"])
planned = planned.reindex(
    columns=planned.columns.union(["name", "seconds", "cpu_seconds", "device"], sort=False)
)
done = planned.dropna(subset="name")
on_a_gpu = ~done["device"].astype(str).str[:3].isin(["CPU", ""])  # a public network has none
hours = (done["seconds"].where(on_a_gpu, done["cpu_seconds"]) / 3600).rename("Hours")


def cost(own):
    units = on_a_gpu.map({True: "a GPU", False: "a CPU core"})
    spent = hours.reindex(own.index).groupby(units).sum()
    return listing(f"{duration(3600 * total)} of {unit}" for unit, total in spent.items())


# %% tags=["answer"]
counts = done["profile"].value_counts()
lines = [
    f"- `{name}`: {summaries[name]}. **{counted(counts[name], 'network')}** of {len(own)} planned, "
    f"trained in {cost(own)}."
    if name in counts
    else f"- `{name}`: {summaries[name]}. **Not run.**"
    for name, own in planned.groupby("profile", sort=False)
]
whose = "Your own runs have" if results else "The repository has results for"
opening = (
    f"{whose} {counted(len(done), 'network')}, listed here by *profile*, or scale of the study."
)
say(f"{opening} The times leave out scoring.\n\n" + "\n".join(lines), box="answer")

# %%
by_group = planned.join(hours).groupby(["profile", "group"], sort=False)
table = by_group.agg(Finished=("name", "count"), Planned=("recipe", "size"))
table["Hours"] = by_group["Hours"].sum(min_count=1)
used = {device for own in done["device"].dropna() for device in own.split("; ") if device}
devices = "; ".join(map(literal, sorted(used)))
show_table(
    table.rename_axis(["Profile", "Networks"]),
    "The networks",
    f"""
    How many networks of each kind are finished, and their total hours of training, on a GPU or on one CPU
    core. A public network was trained by others, and costs nothing here. Trained on: {devices}.
    """,
    csv=None if done.empty else done,
)

# %% [markdown]
# ## Kept networks
#
# The repository [keeps six of these networks](guide/kept.md), so that anyone can try a detector on them
# without training. Three things could set a figure on them apart from the book's.
#
# Rounding
# : The weights are stored in half precision, unless that moves an AUROC by 0.05 points.
#
# Sampling
# : Without the images, detectors are fitted and measured on stored features of a sample.
#
# Retraining
# : The low-data networks were trained a second time in order to be kept, from the same seed.
#   The same kind of CPU and number of threads give the same weights again. Others round differently, and
#   training magnifies that. The rows of the kept weights replaced the old ones.

# %%
causes = {
    "Rounding": ("kept", "trained"),
    "Sampling": ("sample", "kept"),
    "Retraining": ("kept", "earlier"),
}


def movement(checks, after, before):
    gaps = (checks[after] - checks.get(before, float("nan"))).abs().dropna()
    numbers = {"mean": gaps.mean(), "largest": gaps.max()}
    return (
        Cell("{mean:.2f}\nat most {largest:.2f}".format(**numbers), numbers) if len(gaps) else "–"
    )


try:
    kept = Kept()
except NotCommittedError:
    say("No kept network was found here. A clone of the project has them.")
else:
    moved = {
        f"{dataset_name(r.dataset)}, {regime_name(r.regime).lower()}": {
            cause: movement(kept.checks(r), *columns) for cause, columns in causes.items()
        }
        for r in kept.networks
    }
    show_table(
        pd.DataFrame(moved).T.rename_axis("Trained on"),
        "How far the kept networks' figures move",
        f"""
        AUROC points, as the mean size of the change over every untuned detector and OOD set, and then the
        largest. The networks are {kept.profile.network.name}, seed {listing(kept.profile.seeds)}.
        """,
    )

# %% [markdown]
# ## Images
#
# A *stand-in* takes the place of an official test set that was not at hand. Figures on it are not
# directly comparable with the paper's. The fingerprint is a hash of the pixels and labels, and rows
# from different images never share a mean.

# %%
results = results or Inquiry(profile, source)(paper.untuned).results
splits = pd.DataFrame(results.splits()).T
splits.index = [", ".join(map(dataset_name, name.rsplit("-", 1))) for name in splits.index]
splits["images"] = [Cell(f"{count:,}", {"": count}) for count in splits["images"]]
show_table(
    splits[["images", "source", "fingerprint"]].rename(columns=str.capitalize).rename_axis("Split"),
    "The images",
    f"The images behind the rows of the `{results.profile.name}` profile.",
)

# %% [markdown]
# ## Does the way of shrinking TinyImageNet matter?
#
# Our stand-in shrinks TinyImageNet from 64 to 32 px *bilinearly*, which averages neighbouring pixels.
# *Nearest neighbour* keeps one pixel in four, which leaves a grainier image. We tried both on all 10,000
# images, with and without saving the result as a JPEG of quality 75. We have not seen the paper's own
# files, so this says nothing about how they were made.

# %%
trial = resampler_trial.rows()
shrunk = trial.pivot_table("auroc", ["id", "regime", "method"], "resampler", sort=False)
change = shrunk.sub(shrunk["bilinear"], axis=0)
best = resampler_trial.winners(trial)


def on_networks(holds):
    return share(holds.sum(), len(holds), "network")


def span(points):
    ends = (f"{end:+z.1f}".replace("-", "−") for end in (points.min(), points.max()))
    return " to ".join(dict.fromkeys(ends))


moves = change["nearest_jpeg"].groupby("method", sort=False).agg(span)
architectures = listing(map(network_name, trial["network"].unique()))
tried_on = f"{architectures} with seed {listing(trial['seed'].unique())}"
by_distance = best.isin(DISTANCE)
missed = by_distance[by_distance[PUBLISHED] & ~by_distance["Bilinear"]]
trained_on = best.index.to_frame(index=False).groupby("regime", sort=False)["id"]
say(
    f"""
    **In place of bilinear shrinking, nearest neighbour with JPEG moves the AUROC by up to
    {change["nearest_jpeg"].abs().max():.1f} points, and changes the best detector on {on_networks(best["Nearest, JPEG"] != best["Bilinear"])}.**
    We miss {len(missed)} of the paper's wins by a distance detector on TinyImageNet, and this way of
    shrinking brings back {missed["Nearest, JPEG"].sum() or "none"} of them.

    - The change in points is {listing(f"{points} for {named(method)}" for method, points in moves.items())}.
    - Nearest neighbour alone moves a detector by up to {change["nearest"].abs().max():.1f} points, and JPEG alone by up to {change["bilinear_jpeg"].abs().max():.1f}.
    - With bilinear shrinking, the paper's best detector wins on {on_networks(best["Bilinear"] == best[PUBLISHED])}.
      With nearest neighbour and JPEG, it wins on {on_networks(best["Nearest, JPEG"] == best[PUBLISHED])}.

    This rests on {counted(len(best), "kept network")}: {tried_on},
    trained on {", and on ".join(f"the {regime_name(r).lower()} of {listing(map(dataset_name, ids))}" for r, ids in trained_on)}.
    Another seed could change a winner.
    """
)
show_table(
    metric_table(resampler_trial.sources(trial), lines=["id", "regime"]),
    "TinyImageNet, shrunk in four ways",
    f"""
    AUROC of the paper's four untuned detectors, with each line's best in bold. A network's first line
    is what the rest of the book uses. Its last is the paper's, from a larger network and the paper's files.
    Ours: {tried_on}.
    """,
    csv=trial,
)

# %% [markdown]
# [One command](guide/kept.md#shrinking-tinyimagenet-in-other-ways) repeats this trial.
#
# ## Departures and hindsight
#
# A *departure* is a way in which the repository's runs differ from the paper's. *Hindsight* marks a choice
# that was made after seeing OOD test results, which can flatter a result. This table lists all of
# both. [Setup](setup.ipynb#our-choices-where-the-paper-is-open) lists what the paper leaves
# open, and [the audit](errata.ipynb#the-code-and-the-text) where its code and its text differ.
#
# | Subject | What we did |
# |---|---|
# | Images | *Departure.* LSUN is not measured, which leaves 13 of the 16 pairs. Some sets above are stand-ins, or incomplete. CIFAR-100's training images are shuffled, so its first tenth is a random one. *Bears on:* all committed rows. |
# | `cpu` networks | *Departure.* One block per stage, a quarter of the width, and a first layer of stride 2. [Table 3](#table-3)'s epochs are cut to a tenth or less, and its weight decay is six times as strong. *Bears on:* `cpu` rows. |
# | `deep` networks | *Departure.* ResNet-34's depth, with a quarter of its width and a first layer of stride 2. They train for half of Table 3's epochs on low data, and a little under half on the full data (a third for SVHN). A processor that has bfloat16 trains in it, and others in float32. The committed networks are of both kinds, so a spread over seeds includes any effect of precision. The file of rows under [The networks](#the-networks) gives each network's precision, in its `device` column. *Bears on:* `deep` rows. |
# | Our `paper` networks | *Departure.* Table 3's recipe, but trained in bfloat16, and with fewer seeds than the paper's three. Only the low-data classifiers have run, and without Table 4's tuning. *Bears on:* the committed `paper` rows. |
# | `deep`'s shape | *Hindsight.* We chose this architecture after three pilot runs, whose OOD results we saw. Its weight decay is Table 3's, and its epochs follow from the time available. Both were fixed before `deep` had any OOD result. *Bears on:* `deep` rows. |
# | Tuning, and POD's schemes | *Hindsight, the paper's.* Settings are chosen on the OOD test images that are reported. *Bears on:* Tables 2 and 5 to 9. |
# | KNN's neighbours | *Hindsight.* We limit them to half of a class, having seen KNN's AUROC collapse on 50 images a class. The limit helps KNN on a tenth of CIFAR-100. *Bears on:* KNN in the second part. |
# | Combined's four parts | *Hindsight.* We kept the best of many averages and minima of scores, by the worst regret on OOD test images. That search saw CIFAR-10 with seed 0 only. Its code is not kept, so we quote no figure from it. *Bears on:* Combined on CIFAR-10 with seed 0, which is left out of its trial. |
# | The heads on pretrained features | *Hindsight.* They start from zero, since a random start stays in the logits. We made that correction after seeing held-out results, and left Combined as it was. *Bears on:* pretrained features. |
# | DINOv2 | *Hindsight.* We saw its OOD results in a pilot on 400 images a set. Its image size and its head's recipe are ResNet-18's, and Combined was left as it was. *Bears on:* DINOv2. |
# | Scatter at equal accuracy | *Hindsight.* We chose this measure having seen the sweeps of seed 0, and all of Figure 6. *Bears on:* [When does the order flip?](beyond_flips.ipynb#among-networks-of-equal-accuracy) |
# | The best fixed detector, and the best statistic | *Hindsight.* Each is picked on the results that it is then reported on, which flatters it. *Bears on:* the standards that choosing and predicting are held to. |
# | The rule for verdicts | *Hindsight.* We wrote [the rule](verdicts.md) knowing the rows of `cpu`, of `paper`, and of `deep` on seed 0 and on low data. Its comparison with noise alone was set on simulated rows, and no part was chosen for the verdicts that it gives. *Bears on:* every verdict. |
#
# [How verdicts are reached](verdicts.md) gives the rule by which these rows judge the paper's claims.
