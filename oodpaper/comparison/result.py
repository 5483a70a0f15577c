"""What a comparison measured, and what follows from it: rankings, verdicts and costs."""

import textwrap
import timeit
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import permutations
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from oodpaper.classifier.outputs import Outputs
from oodpaper.comparison.stand_ins import MISTAKES
from oodpaper.datasets.image_set import Images
from oodpaper.detectors.base import Detector
from oodpaper.metrics import intervals
from oodpaper.metrics.detection import auroc
from oodpaper.scoring.saving import saved_size
from oodpaper.scoring.scorer import Scorer, open_input

_METRICS = {
    "auroc": intervals.auroc,
    "fnr95": intervals.fnr_at_95,
    "fpr95": intervals.fpr_at_95,
    "aupr": intervals.aupr,
}
_SPLITS = 4  # of the test images into halves, for the held-out AUROC
_FEW_IMAGES = 50  # below this, the normal approximation behind the intervals is rough
_TIMED_IMAGES = 16


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """What `compare` measured. Print it for the ranking in words.

    Metrics are fractions. Each `_low` and `_high` bounds a 95% interval over the test images.
    """

    #: A row per `detector` and `ood` set, with `auroc, fnr95, fpr95, aupr` and their bounds.
    #: With a grid, `setting` names the one that was chosen.
    table: pd.DataFrame
    #: Fitted copies of the detectors, by name. A grid's is its chosen setting.
    detectors: dict[str, Detector]
    #: The ID test images' scores, by detector.
    id_scores: dict[str, np.ndarray]
    #: The OOD images' scores, by detector and then by OOD set.
    ood_scores: dict[str, dict[str, np.ndarray]]
    #: With a grid, a row per setting on the validation images, with `detector, setting, auroc,
    #: fnr95, chosen`.
    tuning: pd.DataFrame | None = None
    #: Whether the sets are stand-ins, because no OOD images were given.
    on_stand_ins: bool = False
    #: The network's class for each test image.
    predicted: np.ndarray | None = None
    #: Whether that is the image's label, if wrong predictions are among the stand-ins.
    is_right: np.ndarray | None = None

    @cached_property
    def overall(self) -> pd.DataFrame:
        """The ranking across the sets: `detector, mean_auroc, worst_auroc, worst_ood`."""
        aurocs = self.table.set_index("ood").groupby("detector", sort=False)["auroc"]
        rows = aurocs.agg(mean_auroc="mean", worst_auroc="min", worst_ood="idxmin").reset_index()
        return rows.sort_values(["mean_auroc", "worst_auroc"], ascending=False, ignore_index=True)

    @cached_property
    def differences(self) -> pd.DataFrame:
        """Paired AUROC differences: `ood, detector, opponent, difference, low, high, clear`.

        `clear` says that the interval leaves out 0. It is not corrected for the number of pairs.
        """
        names, rows = list(self.detectors), []
        for ood in self._ood_sets:
            gaps, margins = intervals.auroc_differences(*self._scores(ood))
            for a, b in permutations(range(len(names)), 2):
                gap, margin = gaps[a, b], margins[a, b]
                low, high = max(-1.0, gap - margin), min(1.0, gap + margin)
                rows.append((ood, names[a], names[b], gap, low, high, bool(abs(gap) > margin)))
        columns = ["ood", "detector", "opponent", "difference", "low", "high", "clear"]
        return pd.DataFrame(rows, columns=columns)

    @cached_property
    def wins(self) -> pd.DataFrame:
        """On how many OOD sets the row beats the column: by AUROC, and on a tie by `fnr95`."""
        counts = np.zeros((len(self.detectors),) * 2, dtype=int)
        for _, rows in self.table.groupby("ood"):
            area, misses = rows["auroc"].to_numpy(), rows["fnr95"].to_numpy()
            counts += np.where(
                area[:, None] == area, misses[:, None] < misses, area[:, None] > area
            )
        return pd.DataFrame(counts, list(self.detectors), list(self.detectors))

    @cached_property
    def best(self) -> pd.DataFrame:
        """A row per OOD set: `ood, best, second, tied, oracle_auroc, held_out_auroc`.

        `tied` lists the detectors that cannot be told from the best. `oracle_auroc` is the best's
        own figure, which flatters it, because the same images chose it. `held_out_auroc` chooses
        on half of the images and measures on the other half.
        """
        rows = []
        for ood in self._ood_sets:
            ranking = self.ranking(ood)
            best, *others = ranking["detector"]
            pairs = self.differences
            pairs = pairs[(pairs["ood"] == ood) & (pairs["detector"] == best)]
            clear = dict(zip(pairs["opponent"], pairs["clear"], strict=True))
            rows.append(
                {
                    "ood": ood,
                    "best": best,
                    "second": others[0] if others else None,
                    "tied": [name for name in others if not clear[name]],
                    "oracle_auroc": ranking["auroc"].iloc[0],
                    "held_out_auroc": _held_out_auroc(*map(np.stack, self._scores(ood))),
                }
            )
        return pd.DataFrame(rows)

    def ranking(self, ood: str) -> pd.DataFrame:
        """One OOD set's rows of `table`, best first."""
        rows = self.table[self.table["ood"] == ood]
        return rows.sort_values(["auroc", "fnr95"], ascending=[False, True], ignore_index=True)

    def scores_against(self, ood: str) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        """The ID and the OOD scores behind one set's rows, by detector."""
        inside = {name: _id_side(s, ood, self.is_right) for name, s in self.id_scores.items()}
        return inside, {name: sets[ood] for name, sets in self.ood_scores.items()}

    def verdicts(self) -> dict[str, str]:
        """For each OOD set, which detector is best and whether that is clear, in words."""
        sentences = {}
        for row in self.best.to_dict("records"):
            tied, held_out = row["tied"], row["held_out_auroc"]
            aurocs = self.ranking(row["ood"]).set_index("detector")["auroc"]
            text = _standing(aurocs, tied)
            if len(aurocs) > 1 and len(_leaders(aurocs)) == 1 and not np.isnan(held_out):
                text += (
                    f" Its AUROC of {row['oracle_auroc']:.1%} is an oracle figure, because the "
                    f"same images chose it; choosing on one half gives {held_out:.1%} on the other."
                )
            if (count := min(len(side[0]) for side in self._scores(row["ood"]))) < _FEW_IMAGES:
                text += f" With a set of only {count}, the intervals are rough."
            sentences[row["ood"]] = text
        return sentences

    def decision(self) -> str:
        """Which detector is best across the sets and whether that is clear, in words."""
        rows = self.overall.set_index("detector")
        best, *others = rows.index
        # The sets share their ID images, and the mean of the bounds holds however they correlate.
        lows = self.differences.groupby(["detector", "opponent"])["low"].mean()
        text = _standing(rows["mean_auroc"], [name for name in others if lows[best, name] <= 0])
        if len(self._ood_sets) > 1:
            worst = rows["worst_auroc"].sort_values(ascending=False, kind="stable")
            text = (
                f"By mean AUROC, {text} The best worst case is {worst.iloc[0]:.1%}, with "
                f"{listed(_leaders(worst))}."
            )
        if self.on_stand_ins:
            text += (
                " No OOD images were given: these sets are stand-ins made from the test images, "
                "and the best detector on real ones is often another."
            )
        return text

    def false_alarms(self, classes: ArrayLike | None = None) -> pd.DataFrame:
        """The share of test images that each calibrated detector flags, class by class.

        The columns are `detector, class, images, flagged`. `classes` holds one per test image, by
        default the predicted one.
        """
        by_image = np.asarray(self.predicted if classes is None else classes)
        parts = {
            name: pd.Series(self.id_scores[name] < detector.calibration.threshold)
            .groupby(by_image)
            .agg(images="size", flagged="mean")
            for name, detector in self.detectors.items()
            if detector.calibration
        }
        if not parts:
            raise ValueError("no detector has a threshold: calibrate one of `detectors` first")
        return pd.concat(parts, names=["detector", "class"]).reset_index()

    def costs(self, images: Images | Outputs) -> pd.DataFrame:
        """Each detector alone: `detector, ms_per_image, bytes`.

        The time includes the network but not the reading of files, on a batch of up to 16 of the
        images. The size is about that of its file, and NaN if the detector cannot be saved.
        """
        model, rows = next(iter(self.detectors.values())).model, []
        batch = next(open_input(model, images, "images").batches(_TIMED_IMAGES))
        outputs, network = batch, 0.0
        if model and not isinstance(batch, Outputs):  # the network is timed once for all
            outputs, network = model.outputs(batch), _seconds(partial(model.outputs, batch))
        for name, detector in self.detectors.items():
            shares_pass = detector.is_built_in and not (detector.epsilon or detector.layer_names)
            run = partial(Scorer(model, [detector]).score, outputs if shares_pass else batch)
            seconds, size = _seconds(run) + network * shares_pass, np.nan
            with suppress(TypeError):
                size = saved_size(detector)
            rows.append((name, 1000 * seconds / len(batch), size))  # type: ignore[arg-type]
        return pd.DataFrame(rows, columns=["detector", "ms_per_image", "bytes"])

    def __repr__(self) -> str:
        parts = []
        for ood, verdict in self.verdicts().items():
            shown = in_percent(self.ranking(ood)).to_string(index=False)
            verdict = textwrap.fill(verdict, 100)
            parts.append(f"Against {ood}, in percent with 95% intervals:\n{shown}\n{verdict}")
        if len(parts) > 1 or self.on_stand_ins:
            shown = self.overall.to_string(index=False, float_format=lambda x: f"{100 * x:.1f}")
            parts.append(f"Overall, in percent:\n{shown}\n{textwrap.fill(self.decision(), 100)}")
        return "\n\n".join(parts)

    @property
    def _ood_sets(self) -> list[str]:
        return list(next(iter(self.ood_scores.values())))

    def _scores(self, ood: str) -> tuple[list[np.ndarray], list[np.ndarray]]:
        inside, outside = self.scores_against(ood)
        return list(inside.values()), list(outside.values())


def _seconds(run: Callable[[], Any]) -> float:
    return min(timeit.repeat(run, number=1, repeat=2))


def _id_side(id_scores: np.ndarray, ood: str, is_right: np.ndarray | None) -> np.ndarray:
    """Wrong predictions are measured against the right ones alone."""
    return id_scores[is_right] if ood == MISTAKES and is_right is not None else id_scores


def metrics_table(
    id_scores: Mapping[str, np.ndarray],
    ood_scores: Mapping[str, Mapping[str, np.ndarray]],
    is_right: np.ndarray | None,
    tuning: pd.DataFrame | None,
) -> pd.DataFrame:
    table = pd.DataFrame(
        {"detector": name, "ood": ood, **_estimates(_id_side(inside, ood, is_right), outside)}
        for name, inside in id_scores.items()
        for ood, outside in ood_scores[name].items()
    )
    if tuning is not None:
        chosen = tuning[tuning["chosen"]].set_index("detector")["setting"]
        table["setting"] = table["detector"].map(chosen).fillna("")
    return table


def _leaders(aurocs: pd.Series) -> list[str]:
    """The detectors whose figure reads the same as the best, to the decimal that is shown."""
    return [str(name) for name, value in aurocs.items() if f"{value:.1%}" == f"{aurocs.max():.1%}"]


def in_percent(rows: pd.DataFrame) -> pd.DataFrame:
    """Rows of a comparison's table, with each metric as text such as `91.2 (89.9-92.3)`."""
    shown = rows.filter(["detector", "setting"])
    for metric, title in zip(_METRICS, ["AUROC", "FNR@95", "FPR@95", "AUPR"], strict=True):
        values = 100 * rows[[metric, f"{metric}_low", f"{metric}_high"]].to_numpy()
        shown[title] = ["{:.1f} ({:.1f}-{:.1f})".format(*row) for row in values]
    return shown


def _estimates(id_scores: np.ndarray, ood_scores: np.ndarray) -> dict[str, float]:
    columns: dict[str, float] = {}
    for name, estimate in _METRICS.items():
        names = name, f"{name}_low", f"{name}_high"
        columns.update(zip(names, estimate(id_scores, ood_scores), strict=True))
    return columns


def _held_out_auroc(inside: np.ndarray, outside: np.ndarray) -> float:
    """Both arrays are detectors x images."""
    if min(inside.shape[1], outside.shape[1]) < 2:
        return np.nan
    inside, outside = (s[:, np.lexsort(s)] for s in (inside, outside))  # whatever their order
    rng, measured = np.random.default_rng(0), []
    for _ in range(_SPLITS):
        halves = [np.array_split(rng.permutation(s, axis=1), 2, axis=1) for s in (inside, outside)]
        first, second = (np.array(list(map(auroc, *half))) for half in zip(*halves, strict=True))
        measured += [second[first.argmax()], first[second.argmax()]]
    return float(np.mean(measured))


def _standing(aurocs: pd.Series, tied: list[str]) -> str:
    """`aurocs` is by detector, best first. Those in `tied` cannot be told from the best."""
    best, level = aurocs.index[0], _leaders(aurocs)
    if len(aurocs) == 1:
        return f"{best} is the only detector."
    if len(level) > 1:
        close = [name for name in tied if str(name) not in level]
        rest = f", and cannot be told from {listed(close)}" if close else ""
        return f"{listed(level, 'and')} are level at {aurocs.iloc[0]:.1%}{rest}."
    if tied:
        return f"{best} leads, but cannot be told from {listed(tied)}."
    return f"{best} is clearly ahead of the second, {aurocs.index[1]}."


def listed(names: list[Any], word: str = "or", most: int = 6) -> str:
    shown = list(map(str, names))
    if len(shown) > most:
        shown[most - 1 :] = [f"{len(shown) - most + 1} more"]
    return f" {word} ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))
