"""The tables of text that the book's second part shows."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pandas as pd

from oodpaper.report import honest_tuning, predictors, regret, sweeps, uncertainty
from oodpaper.report.answers import number
from oodpaper.report.names import dataset_name, detector_name, pair_name, regime_name
from oodpaper.report.prose import signed
from oodpaper.report.standings import of_methods
from oodpaper.report.tables import Best, mean_and_spread, readable, spread_out
from oodpaper.report.trial import DESIGN_SET, Trial, is_design
from oodpaper.report.wins import TABLE_1


def verdict_matrix(rows: pd.DataFrame, rule: uncertainty.Rule) -> pd.DataFrame:
    """Wins, undecided pairs and losses of each line's method. With seeds, a second line has the
    verdicts on these networks alone."""
    compared = uncertainty.both_ways(uncertainty.comparisons(rows, rule))
    levels = dict.fromkeys([uncertainty.strictest_level(rows), "images"])
    methods, cells = rows["method"].unique(), {}
    for regime, part in compared.groupby("regime", sort=False):
        for a in methods:
            for b in methods:
                own = part[(part["first"] == a) & (part["second"] == b)]
                lines = ["–".join(str((own[k] == v).sum()) for v in (1, 0, -1)) for k in levels]
                cells[regime, a, b] = "–" if a == b else "\n".join(lines)
    named = pd.Series(cells).rename_axis(["regime", "method", "opponent"])
    return readable(spread_out(named, "opponent").rename(columns=detector_name))


def regret_table(rows: pd.DataFrame) -> pd.DataFrame:
    """Each method's mean AUROC, rank and regret, the safest first."""
    found, ranks = regret.summary(regret.regrets(rows)), uncertainty.mean_ranks(rows)
    table = {
        "Mean AUROC": _marked(rows.groupby("method")["auroc"].mean(), max),
        "Mean rank": ranks.apply(lambda r: "{:.1f} ({:.1f}–{:.1f})".format(*r), axis=1),
        "Firsts": found["firsts"],
        "Mean regret": _marked(found["mean"], min),
        "Worst regret": _marked(found["worst"], min),
        "Worst on": found["where"].map(lambda c: f"{pair_name(*c[1:])}\n{regime_name(c[0])}"),
    }
    return readable(pd.DataFrame(table).loc[found.index].rename_axis("method"))


def regret_columns(tables: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """The mean and the worst of several tables of `regrets`, in the order of the first."""
    columns = {
        (title, name): _marked(values, min)
        for title, table in tables.items()
        for name, values in {"mean": table.mean(), "worst": table.max()}.items()
    }
    order = regret.summary(next(iter(tables.values()))).index
    return _by_method(pd.DataFrame(columns).loc[order])


def gains_table(gains: pd.DataFrame, titles: Mapping[str, str]) -> pd.DataFrame:
    """For each strategy: the mean gain, that of an unlucky draw, and the worst cell's."""
    mean, unlucky = (honest_tuning.mean_gains(gains, name) for name in ("gain", "unlucky_gain"))
    worst = gains.pivot_table("gain", "strategy", "method", aggfunc="min")
    columns = {
        (title, name): table[method].map(signed, na_action="ignore")
        for method, title in titles.items()
        for name, table in {"mean": mean, "unlucky draw": unlucky, "worst case": worst}.items()
    }
    table = pd.DataFrame(columns).loc[mean.index]
    return table.rename(index=str.capitalize).rename_axis("Tuned on")


def sweep_table(rows: pd.DataFrame, methods: Sequence[str]) -> pd.DataFrame:
    """At each point: the network's accuracy, the methods' mean AUROC, and the best of all."""
    lines = {}
    for (axis, value), part in rows.groupby(["axis", "value"], sort=False):
        by_seed = part.pivot_table("auroc", "seed", "method", sort=False)
        means = by_seed.mean()
        accuracy = of_methods(part, ["msp"]).groupby("seed")["accuracy"].first()
        line: dict[str, Any] = {"Accuracy": mean_and_spread(accuracy)}
        for method in methods:
            kind = Best if means[method] == means[list(methods)].max() else str
            line[detector_name(method)] = kind(mean_and_spread(by_seed[method]))
        line["Best of all"] = (
            detector_name(str(means.idxmax())) if len(means) > len(methods) else None
        )
        lines[sweeps.AXES[str(axis)], f"{value:g}"] = line
    return pd.DataFrame(
        list(lines.values()),
        pd.MultiIndex.from_tuples(lines, names=["Axis", "Point"]),
        dtype=object,
    )


def flips_table(flips: pd.DataFrame) -> pd.DataFrame:
    counts = flips.groupby("axis", sort=False).sum(min_count=1)
    table = counts.map(lambda count: f"{count:.0f}", na_action="ignore")
    table.insert(0, "match-ups", flips.groupby("axis").size())
    table = table.rename(columns=lambda name: name.replace("_", " ").capitalize())
    return table.rename(index=sweeps.AXES).rename_axis("Axis")


def turns_table(turns: pd.DataFrame) -> pd.DataFrame:
    columns = {
        "Ahead": turns["earlier"].map(detector_name),
        "At": turns["until"].map("{:g}".format),
        "Overtaken by": turns["later"].map(detector_name),
        "From": turns["since"].map("{:g}".format),
    }
    keys = {"Axis": turns["axis"].map(sweeps.AXES), "OOD": turns["ood"].map(dataset_name)}
    return pd.DataFrame(keys | columns).set_index(list(keys))


def equal_accuracy_table(rows: pd.DataFrame) -> pd.DataFrame:
    """`spread_at_equal_accuracy` over all networks, and by architecture and seed if they vary."""
    parts, is_figure_6 = {"All networks": rows}, rows["axis"] == "length"
    if is_figure_6.nunique() > 1:
        parts |= {"Length and width": rows[~is_figure_6], "Figure 6’s": rows[is_figure_6]}
    if rows["seed"].nunique() > 1:
        parts |= {f"Seed {seed}": own for seed, own in rows.groupby("seed")}
    spreads = {title: sweeps.spread_at_equal_accuracy(part) for title, part in parts.items()}
    return _by_method(pd.DataFrame(spreads))


def movement_table(rows: pd.DataFrame) -> pd.DataFrame:
    """Each method's span along each axis, over the spread of its seeds."""

    def cell(found: pd.Series) -> str:
        spread = "" if pd.isna(found["seed_spread"]) else f" ({found['seed_spread']:.1f})"
        return f"{found['span']:.1f}{spread}"

    table = spread_out(sweeps.movement(rows).apply(cell, axis=1), "axis")
    return readable(table.rename(columns=sweeps.AXES))


def skill_table(gaps: pd.DataFrame) -> pd.DataFrame:
    blind = pd.DataFrame({"right": predictors.commoner_family_share(gaps)}, ["commoner"])
    skill = pd.concat([blind, predictors.skill(gaps)])
    table = {
        "Rank correlation": skill["correlation"].map(lambda r: signed(r, 2), na_action="ignore"),
        "Error (points)": skill["error"],
        "Right family (%)": 100 * skill["right"],
    }
    names = {"commoner": "None: the commoner family", "none": "None: the mean gap"}
    names |= predictors.STATISTICS
    return pd.DataFrame(table).rename(index=names).rename_axis("Statistic")


def trial_table(trial: Trial, setting: str) -> pd.DataFrame:
    """Worst regrets: held out, then its two parts if it has both, then on the design's networks."""
    rows, columns = trial.rows[setting], {"Held out": trial.worst[setting]}
    is_design_set = rows["id"] == DESIGN_SET
    parts = {
        "Other ID sets": rows[~is_design_set],
        "Other seeds": rows[is_design_set & ~is_design(rows)],
    }
    if not any(part.empty for part in parts.values()):
        columns |= {name: _worst(part) for name, part in parts.items()}
    if is_design(rows).any():
        columns["Design"] = _worst(rows[is_design(rows)])
    order = trial.worst[setting].sort_values(kind="stable").index
    return _by_method(pd.DataFrame({k: _marked(v, min) for k, v in columns.items()}).loc[order])


def _worst(rows: pd.DataFrame) -> pd.Series:
    return regret.regrets(rows, TABLE_1).max()


def _by_method(table: pd.DataFrame) -> pd.DataFrame:
    return table.rename(index=detector_name).rename_axis("Detector")


def _marked(values: pd.Series, extreme: Callable[[pd.Series], float]) -> pd.Series:
    """As text, with the best in bold."""
    best = extreme(values)
    cells = [(Best if v == best else str)(number(v)) for v in values]
    return pd.Series(cells, values.index, dtype=object)
