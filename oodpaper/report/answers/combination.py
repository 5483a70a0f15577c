"""Whether the winner can be predicted, or the choice avoided."""

import pandas as pd

from oodpaper.report import predictors
from oodpaper.report.answers.answer import Answer, number, share_of
from oodpaper.report.names import dataset_name
from oodpaper.report.prose import listing, named
from oodpaper.report.trial import BOTH, COMBINED, FROM_SCRATCH, GOAL, PRETRAINED, Trial


def choice(gaps: pd.DataFrame, trial: Trial, goal: float = GOAL) -> Answer:
    """From `predictors.gaps`, and the trial of the combined detector."""
    setting = FROM_SCRATCH if trial.pretrained is None else BOTH
    worst, rival = trial.worst[setting], trial.rival(setting)
    scope = "networks, pretrained or not" if setting == BOTH else "networks trained from scratch"
    held_out = trial.held_out[FROM_SCRATCH].index.unique("id")
    if len(held_out) < trial.from_scratch["id"].nunique():
        scope += f" ({listing(map(dataset_name, held_out))} as ID)"
    advice = " We recommend it on pretrained features." if trial.is_recommended else ""
    return Answer(
        f"{prediction(gaps)} Against the best of the paper's four detectors, our frozen mean of "
        "four scores, `Combined`, has a worst regret of "
        f"{number(worst[COMBINED])} points on held-out {scope}, which "
        f"{'meets' if worst[COMBINED] < goal else 'misses'} the goal of {goal:g}; the safest "
        f"single detector, {named(rival)}, has {number(worst[rival])}.{advice}",
        f"{recommendation(trial)}{_where_the_goal_is_missed(trial, goal)}",
    )


def prediction(gaps: pd.DataFrame) -> str:
    skill = predictors.skill(gaps).drop(predictors.NEEDS_OOD)
    if skill["error"].isna().all():
        return "With one ID set, a prediction cannot be tested."
    right = skill["right"].drop("none").max()
    blind = max(predictors.commoner_family_share(gaps), skill["right"]["none"])
    if right <= blind:
        return (
            "On an unseen ID set, no statistic of the ID features names the winning family more "
            "often than a blind guess."
        )
    return (
        "On an unseen ID set, the best statistic of the ID features names the winning family "
        f"{right:.0%} of the time, against {blind:.0%} for a blind guess."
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
        "On pretrained features it is safer than every single detector: its "
        f"worst regret is {against_rival(PRETRAINED)}. Its mean regret there is "
        f"{number(own.mean())}, against {number(other.mean())} for the best single detector on "
        f"average, {named(best)}, which is ahead of it in {share_of(other < own, 'case')}. "
        f"{from_scratch}"
    )


def _where_the_goal_is_missed(trial: Trial, goal: float) -> str:
    """A further sentence, if only some ID sets are to blame."""
    regrets = pd.concat([table[COMBINED] for table in trial.held_out.values()])
    worst = regrets.groupby("id", sort=False).max()
    if not 0 < len(missed := worst.index[worst >= goal]) < len(worst):
        return ""
    return (
        f" It misses the goal only with {listing(map(dataset_name, missed), 'or')} as ID; "
        f"elsewhere its worst regret is {number(worst.drop(missed).max())}."
    )
