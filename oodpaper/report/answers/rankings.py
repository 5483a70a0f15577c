"""Which wins are real, and whether later detectors or pretraining settle the ranking."""

from dataclasses import replace

import pandas as pd

from oodpaper.report import regret, uncertainty
from oodpaper.report.answers.answer import Answer, share_of
from oodpaper.report.names import dataset_name, pair_name
from oodpaper.report.prose import counted, listing, named
from oodpaper.report.standings import NARROW, of_methods
from oodpaper.report.uncertainty import DEFAULT_RULE, LEVELS, Rule
from oodpaper.report.wins import CELL, TABLE_1, mean_over_seeds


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
    strict = uncertainty.comparisons(rows, replace(rule, correction="holm"))
    if on_any.any():
        on_strict = uncertainty.reversed_match_ups(strict, "seeds")
        which = f" ({named(on_any.index[on_any][0])})" if on_any.sum() == 1 else ""
        verdict = (
            "The inconsistency is real"
            if on_strict.any()
            else "At this scale, inconsistency barely shows"
        )
        thesis = (
            f"{verdict}: in {share_of(on_any, 'match-up')}{which}, each detector has such a win "
            f"over the other{'' if on_strict.any() else ', and in none under a stricter test'}."
        )
    elif on_these.any():
        thesis = (
            f"In {share_of(on_these, 'match-up')} each detector beats the other somewhere, but "
            "that is shown for these networks only."
        )
    else:
        thesis = "No inconsistency is shown: in no match-up does each side have a decided win."
    under_holm = ""
    if (strictly := int((strict["seeds"] != 0).sum())) != lasting:
        under_holm = (
            "Holm's correction is the stricter test: it limits the chance of even one false "
            f"verdict. Under it, {strictly or 'none'} would outlast retraining. "
        )
    return Answer(
        f"In {share_of(compared['images'] != 0, 'comparison')} behind our Table 1, the lead would "
        f"outlast new test images; {retraining}. {thesis}",
        f"{under_holm}{_beaten(rows, compared)} Over all pairs and both regimes, "
        f"{_safest(regret.regrets(rows))}.{_safest_by_seed(rows)}",
    )


def later_detectors(rows: pd.DataFrame) -> Answer:
    """From `FoldMetrics` rows of the paper's detectors and later ones."""
    table = regret.regrets(rows)
    later = [method for method in table.columns if method not in TABLE_1]
    lead = table[list(TABLE_1)].min(axis=1) - table[later].min(axis=1)
    clearly = f", by more than {NARROW:g} points in {(lead > NARROW).sum() or 'none'}"
    return Answer(
        _is_it_settled(table),
        f"The best later detector of a case is ahead of all four of the paper's in "
        f"{share_of(lead > 0, 'case')}{clearly if (lead > 0).any() else ''}. "
        f"{_beaten(rows, uncertainty.comparisons(rows))}{_safest_by_seed(rows)}"
        f"{_safest_without_the_hardest_pair(table)}",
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
    headline = _is_it_settled(regret.regrets(rows), "on pretrained features, ")
    head, scratch = (
        of_methods(part, ["msp"]).groupby("id")["accuracy"].mean() for part in (rows, from_scratch)
    )
    if 0 < len(unsuited := head.index[head < scratch]) < len(head):
        suited = regret.regrets(rows[~rows["id"].isin(unsuited)])
        headline += (
            f" Without {listing(map(dataset_name, unsuited))} as ID, where pretraining lowers the "
            f"accuracy, {_safest(suited)}."
        )
    return Answer(headline, detail)


def _is_it_settled(table: pd.DataFrame, setting: str = "") -> str:
    found = regret.summary(table)
    if found["worst"].iloc[0] <= regret.SETTLED:
        return (
            f"Yes, at this scale: {setting}{_safest(table)} in the {counted(len(table), 'case')}."
        )
    clear_leaders = table[(table <= NARROW).sum(axis=1) == 1].idxmin(axis=1).nunique()
    return (
        f"No: {setting}{share_of(found['firsts'] > 0, 'detector')} came first in at least one of "
        f"the {counted(len(table), 'case')}, {clear_leaders or 'none'} of them by more than "
        f"{NARROW:g} points, and {_safest(table)}."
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


def _safest_without_the_hardest_pair(table: pd.DataFrame) -> str:
    """A further sentence, if the pair on which most detectors do worst decides the safest."""
    found = regret.summary(table)
    hardest = found["where"].map(lambda case: case[1:]).value_counts().index[0]
    rest = table[[case[1:] != hardest for case in table.index]]
    if rest.empty or regret.summary(rest).index[0] == found.index[0]:
        return ""
    return f" Without the one pair {pair_name(*hardest)}, {_safest(rest)}."


def _beaten(rows: pd.DataFrame, compared: pd.DataFrame, retraining: str = "retraining") -> str:
    on_these, on_any = (uncertainty.times_beaten(compared, level) > 0 for level in LEVELS)
    text = f"On these networks, {share_of(on_these, 'detector')} lost a decided comparison"
    if rows["seed"].nunique() > 1:
        count = "all" if on_any.all() else on_any.sum() or "none"
        text += f"; {count} did when we allow for {retraining}"
    return f"{text}."
