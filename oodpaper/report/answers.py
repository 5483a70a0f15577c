"""The answers to the second part's questions, in words that are computed from the rows.

A case is one pair in one regime.
"""

from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from oodpaper.report import honest_tuning, predictors, regret, sweeps, uncertainty
from oodpaper.report.honest_tuning import ORACLE, OTHER_SET
from oodpaper.report.names import dataset_name
from oodpaper.report.predictors import DISTANCE
from oodpaper.report.prose import counted, listing, named, share, signed
from oodpaper.report.standings import NARROW, of_methods
from oodpaper.report.trial import BOTH, COMBINED, FROM_SCRATCH, GOAL, PRETRAINED, Trial
from oodpaper.report.uncertainty import DEFAULT_RULE, LEVELS, Rule
from oodpaper.report.wins import CELL, TABLE_1, mean_over_seeds


class Answer(NamedTuple):
    headline: str  # stands alone, on the front page
    detail: str

    def __str__(self) -> str:
        return f"{self.headline}\n\n{self.detail}"


def number(value: float, decimals: int = 1) -> str:
    """With a true minus, and no plus."""
    return signed(value, decimals).removeprefix("+")


def wins(rows: pd.DataFrame, rule: Rule = DEFAULT_RULE) -> Answer:
    """From `FoldMetrics` rows of Table 1's detectors."""
    compared, seeds = uncertainty.comparisons(rows, rule), rows["seed"].nunique()
    lasting = int((compared["seeds"] != 0).sum())
    retraining = (
        f"with {seeds} seeds, we can show that {lasting or 'none'} would outlast retraining"
        if seeds > 1
        else "one seed cannot show what would outlast retraining"
    )
    on_these, on_any = (uncertainty.reversed_match_ups(compared, level) for level in LEVELS)
    if on_any.any():
        thesis = (
            f"The inconsistency is real: in {_share_of(on_any, 'match-up')}, each detector has "
            "such a win over the other."
        )
    elif on_these.any():
        thesis = (
            f"In {_share_of(on_these, 'match-up')} each detector beats the other somewhere, but "
            "that is shown for these networks only."
        )
    else:
        thesis = "No inconsistency is shown: in no match-up does each side have a decided win."
    return Answer(
        f"In {_share_of(compared['images'] != 0, 'comparison')} behind our Table 1, the lead would "
        f"outlast new test images; {retraining}. {thesis}",
        f"{_beaten(rows, compared)} Over all pairs and both regimes, "
        f"{_safest(regret.regrets(rows))}.{_safest_by_seed(rows)}",
    )


def tuning(gains: pd.DataFrame) -> Answer:
    """From `honest_tuning.gains`."""
    mean = honest_tuning.mean_gains(gains)[["odin_tuned", "mahalanobis_tuned"]]

    def both(strategy: str) -> str:
        return listing(map(signed, mean.T[strategy]))

    odin, mahalanobis = map(signed, mean.T[ORACLE])
    headline = (
        f"Tuning on the test set, as the paper does, is worth {odin} AUROC points to ODIN and "
        f"{mahalanobis} to Mahalanobis."
    )
    samples = [name for name in mean.index if name not in (ORACLE, OTHER_SET)]
    honest = [
        f"on {n.replace(' image', ' held-out OOD image')} gives {both(n)}" for n in samples[:1]
    ]
    honest += [f"on another OOD set gives {both(OTHER_SET)}"] if OTHER_SET in mean.index else []
    if honest:
        headline += f" Tuning {'; tuning '.join(honest)}."
    total = mean.sum(axis=1)
    enough = [name for name in samples if total[name] >= 0.9 * total[ORACLE]]
    if total[ORACLE] < 0.1:
        detail = "There is next to nothing to gain here, by any means."
    elif enough:
        detail = f"Over both, tuning on {enough[0]} keeps nine tenths or more of the oracle's gain."
    else:
        detail = "Over both, no sample of OOD images keeps nine tenths of the oracle's gain."
    if (mean.drop(ORACLE).round(1) > mean.loc[ORACLE].round(1)).any(axis=None):
        detail += (
            " Honest tuning can pass the oracle, since it tunes each network by itself and is "
            "measured on parts of the test sets."
        )
    median = gains[gains["strategy"] == ORACLE].groupby("method")["gain"].median()[mean.columns]
    detail += (
        " These are means over the cases; in the median case the oracle gains "
        f"{listing(map(signed, median))}."
    )
    return Answer(headline, detail)


def later_detectors(rows: pd.DataFrame) -> Answer:
    """From `FoldMetrics` rows of the paper's detectors and later ones."""
    table = regret.regrets(rows)
    later = [method for method in table.columns if method not in TABLE_1]
    lead = table[list(TABLE_1)].min(axis=1) - table[later].min(axis=1)
    clearly = f", by more than {NARROW:g} points in {(lead > NARROW).sum() or 'none'}"
    return Answer(
        _is_it_settled(table),
        f"The best later detector of a case is ahead of all four of the paper's in "
        f"{_share_of(lead > 0, 'case')}{clearly if (lead > 0).any() else ''}. "
        f"{_beaten(rows, uncertainty.comparisons(rows))}{_safest_by_seed(rows)}",
    )


def flips(rows: pd.DataFrame) -> Answer:
    """From `sweeps.on_axes`, with at least one axis that changes the network."""
    rows = of_methods(rows, TABLE_1)
    flipped = sweeps.flips(rows)["on_every_seed"].groupby("axis", sort=False)
    counts = [f"{int(own.sum()) or 'none'} along {_axes([str(axis)])}" for axis, own in flipped]
    counts[0] = counts[0].replace("along", "flips along" if counts[0][:2] == "1 " else "flip along")
    networks = sweeps.on_network_axes(rows)
    span = sweeps.movement(networks)["span"].groupby("method").mean()
    headline = (
        f"Of {flipped.size().max()} match-ups of the paper's detectors, {listing(counts)}. "
        f"{_between_families(sweeps.turns(rows))} On the same data, an axis that changes the "
        f"network moves the AUROC of Mahalanobis by {span['mahalanobis']:.1f} points, of POD by "
        f"{span['pod']:.1f} and of MSP by {span['msp']:.1f}, on average."
    )
    if absent := [axis for axis in sweeps.AXES if axis not in set(rows["axis"])]:
        headline += f" Not run: {_axes(absent)}."

    holds = sweeps.distance_moves_far_more(networks)
    claim = f"both distance detectors move over {sweeps.FAR_MORE:g} times as far as MSP"
    if holds.any():
        but = "" if holds.all() else f", but not along {_axes(list(holds.index[~holds]), 'or')}"
        movement = f"On every seed, {claim} along {_axes(list(holds.index[holds]))}{but}."
    else:
        movement = f"Along no axis of the network do {claim} on every seed."
    if (spread := sweeps.spread_at_equal_accuracy(networks)).notna().all():
        movement += (
            " By a measure that we chose with hindsight, the AUROC of equally accurate networks "
            "has a standard deviation of "
            f"{spread['mahalanobis']:.1f} points for Mahalanobis, {spread['pod']:.1f} for POD and "
            f"{spread['msp']:.1f} for MSP."
        )
    seeds = rows.groupby("axis", sort=False)["seed"].nunique()
    if single := list(seeds.index[seeds == 1]):
        which = "Every axis has" if len(single) == len(seeds) else f"For {_axes(single)} there is"
        movement += f" {which} only one seed, so a small flip or move may be one network's luck."
    return Answer(
        headline,
        "A match-up is two detectors on one OOD set. It flips if each of them, at some point, "
        f"leads by more than {NARROW:g} points on every seed. {movement}",
    )


def pretraining(rows: pd.DataFrame | None, from_scratch: pd.DataFrame | None) -> Answer:
    """From `FoldMetrics` rows of the same detectors and pairs, if they were run."""
    if rows is None or from_scratch is None:
        return Answer("Not run.", "No profile that was asked for has rows on pretrained features.")
    before, after = (part["auroc"].mean() for part in (from_scratch, rows))
    best_before, best_after = (
        mean_over_seeds(part).groupby(CELL)["auroc"].max().mean() for part in (from_scratch, rows)
    )
    detail = (
        f"The mean AUROC over all detectors and cases is {after:.1f}, against {before:.1f} from "
        f"scratch; that of each case's best detector is {best_after:.1f}, against "
        f"{best_before:.1f}. {_beaten(rows, uncertainty.comparisons(rows), 'retraining the head')}"
        f"{_safest_by_seed(rows)}"
    )
    if 0 < len(unseen := regret.outside_imagenet(rows)) < len(rows):
        detail += (
            f" Without the OOD sets that come from ImageNet, {_safest(regret.regrets(unseen))}."
        )
    return Answer(_is_it_settled(regret.regrets(rows), "on pretrained features, "), detail)


def choice(gaps: pd.DataFrame, trial: Trial, goal: float = GOAL) -> Answer:
    """From `predictors.gaps`, and the trial of the combined detector."""
    setting = FROM_SCRATCH if trial.pretrained is None else BOTH
    worst, rival = trial.worst[setting], trial.rival(setting)
    scope = "networks, pretrained or not" if setting == BOTH else "networks trained from scratch"
    held_out = trial.held_out[FROM_SCRATCH].index.unique("id")
    if len(held_out) < trial.from_scratch["id"].nunique():
        scope += f" ({listing(map(dataset_name, held_out))} as ID)"
    return Answer(
        f"{prediction(gaps)} Against the best of the paper's four detectors, a frozen combination "
        "of scores has a worst regret of "
        f"{number(worst[COMBINED])} points on held-out {scope}, which "
        f"{'meets' if worst[COMBINED] < goal else 'misses'} the goal of {goal:g}; the safest "
        f"single detector, {named(rival)}, has {number(worst[rival])}.",
        recommendation(trial),
    )


def prediction(gaps: pd.DataFrame) -> str:
    skill = predictors.skill(gaps).drop(predictors.NEEDS_OOD)
    if skill["error"].isna().all():
        return "With one ID set, a prediction cannot be tested."
    best = str(skill["error"].drop("none").idxmin())
    right, blind = skill["right"][best], skill["right"]["none"]
    usual = max((gaps["gap"] > 0).mean(), (gaps["gap"] <= 0).mean(), blind)
    if skill["error"][best] < skill["error"]["none"] and right > usual:
        return (
            "On an unseen ID set, the best statistic of the ID features names the winning family "
            f"{right:.0%} of the time, against {usual:.0%} for a blind guess."
        )
    return (
        "On an unseen ID set, the best statistic of the ID features names the winning family no "
        "better than a blind guess."
        if right <= usual
        else "On an unseen ID set, no statistic of the ID features predicts the gap between the "
        "families better than a blind guess."
    )


def recommendation(trial: Trial) -> str:
    if trial.is_recommended is None:
        return "Whether to recommend it rests on pretrained features, which are not run here."

    def against_rival(setting: str) -> str:
        worst, rival = trial.worst[setting], trial.rival(setting)
        return f"{number(worst[COMBINED])}, against {number(worst[rival])} for {named(rival)}"

    if not trial.is_recommended:
        return (
            "We do not recommend it: on pretrained features it does not beat every single "
            f"detector. Its worst regret there is {against_rival(PRETRAINED)}."
        )
    from_scratch = (
        "It is also the safest on networks trained from scratch."
        if trial.leads(FROM_SCRATCH)
        else "On networks trained from scratch it is not the safest: its worst regret is "
        f"{against_rival(FROM_SCRATCH)}."
    )
    table = trial.held_out[PRETRAINED]
    best = str(table.drop(columns=COMBINED).mean().idxmin())
    own, other = table[COMBINED], table[best]
    return (
        "We recommend it on pretrained features, where it is safer than every single detector: its "
        f"worst regret is {against_rival(PRETRAINED)}. Its mean regret there is "
        f"{number(own.mean())}, against {number(other.mean())} for the best single detector on "
        f"average, {named(best)}, which is ahead of it in {_share_of(other < own, 'case')}. "
        f"{from_scratch}"
    )


def _is_it_settled(table: pd.DataFrame, setting: str = "") -> str:
    found = regret.summary(table)
    if found["worst"].iloc[0] <= regret.SETTLED:
        return (
            f"Yes, at this scale: {setting}{_safest(table)} in the {counted(len(table), 'case')}."
        )
    return (
        f"No: {setting}{_share_of(found['firsts'] > 0, 'detector')} came first in at least one of "
        f"the {counted(len(table), 'case')}, and {_safest(table)}."
    )


def _safest(table: pd.DataFrame) -> str:
    worst = regret.summary(table)["worst"]
    close = worst.iloc[1:][worst.iloc[1:] <= worst.iloc[0] + NARROW]
    others = listing(f"{named(str(method))} by {value:.1f}" for method, value in close.items())
    return (
        f"the safest choice, {named(worst.index[0])}, trails the best by up to "
        f"{worst.iloc[0]:.1f} AUROC points{f' ({others})' if len(close) else ''}"
    )


def _safest_by_seed(rows: pd.DataFrame) -> str:
    """A further sentence, if some seed by itself would name another safest choice."""
    overall, *by_seed = (
        regret.summary(regret.regrets(part)).index[0]
        for part in [rows, *(own for _, own in rows.groupby("seed"))]
    )
    if set(by_seed) == {overall}:
        return ""
    return f" Which is the safest depends on the seed: one by one, they name {named(by_seed)}."


def _between_families(turns: pd.DataFrame) -> str:
    was_distance, is_distance = (turns[side].isin(DISTANCE) for side in ("earlier", "later"))
    to_softmax = was_distance[was_distance != is_distance]
    if to_softmax.empty:
        return "No flip is between a softmax and a distance detector."
    return (
        f"In {_share_of(to_softmax, 'reversal')} between a distance and a softmax detector, the "
        "distance one leads on the side with less data, training or width."
    )


def _beaten(rows: pd.DataFrame, compared: pd.DataFrame, retraining: str = "retraining") -> str:
    on_these, on_any = (uncertainty.times_beaten(compared, level) > 0 for level in LEVELS)
    text = f"On these networks, {_share_of(on_these, 'detector')} lost a decided comparison"
    if rows["seed"].nunique() > 1:
        count = "all" if on_any.all() else on_any.sum() or "none"
        text += f"; {count} did when we allow for {retraining}"
    return f"{text}."


def _share_of(flags: pd.Series, noun: str) -> str:
    return share(int(flags.sum()), len(flags), noun)


def _axes(axes: Sequence[str], conjunction: str = "and") -> str:
    titles = (sweeps.AXES[axis] for axis in axes)
    return listing((t if t.startswith("Figure") else t.lower() for t in titles), conjunction)
