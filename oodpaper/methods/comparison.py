"""Comparing detectors on one model and any number of OOD sets."""

import textwrap
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import permutations
from typing import Any

import numpy as np
import pandas as pd

from oodpaper.base import intervals
from oodpaper.base.classifier import Classifier
from oodpaper.base.images import Images
from oodpaper.base.metrics import auroc
from oodpaper.base.outputs import Outputs, check_same_widths
from oodpaper.methods.detectors.base import Detector
from oodpaper.methods.fitting import fit_to_images
from oodpaper.methods.scoring import Scorer, check_model, open_input

_METRICS = {
    "auroc": intervals.auroc,
    "fnr95": intervals.fnr_at_95,
    "fpr95": intervals.fpr_at_95,
    "aupr": intervals.aupr,
}
_SPLITS = 4  # of the test images into halves, for the held-out AUROC
_FEW_IMAGES = 50  # below this, the normal approximation behind the intervals is rough


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """What `compare` measured. Print it for the ranking in words.

    Metrics are fractions. Each `_low` and `_high` bounds a 95% interval over the test images.
    """

    #: A row per detector and OOD set: `detector, ood`, and `auroc, fnr95, fpr95, aupr` with bounds.
    table: pd.DataFrame
    #: Fitted copies of the detectors, by name.
    detectors: dict[str, Detector]
    #: The ID test images' scores, by detector.
    id_scores: dict[str, np.ndarray]
    #: The OOD images' scores, by detector and then by OOD set.
    ood_scores: dict[str, dict[str, np.ndarray]]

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
        """On how many OOD sets the row beats the column: by AUROC, and on a tie by FNR@95."""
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

    def verdicts(self) -> dict[str, str]:
        """For each OOD set, which detector is best and whether that is clear, in words."""
        sentences = {}
        for row in self.best.to_dict("records"):
            best, tied, held_out = row["best"], row["tied"], row["held_out_auroc"]
            if row["second"] is None:
                text = f"{best} is the only detector."
            elif tied:
                text = f"{best} leads, but cannot be told from {_listed(tied)}."
            else:
                text = f"{best} is clearly ahead of the second, {row['second']}."
            if row["second"] is not None and not np.isnan(held_out):
                text += (
                    f" Its AUROC of {row['oracle_auroc']:.1%} is an oracle figure, because the "
                    f"same images chose it; choosing on one half gives {held_out:.1%} on the other."
                )
            if (count := min(len(side[0]) for side in self._scores(row["ood"]))) < _FEW_IMAGES:
                text += f" With a set of only {count}, the intervals are rough."
            sentences[row["ood"]] = text
        return sentences

    def __repr__(self) -> str:
        parts = []
        for ood, verdict in self.verdicts().items():
            shown = in_percent(self.ranking(ood)).to_string(index=False)
            verdict = textwrap.fill(verdict, 100)
            parts.append(f"Against {ood}, in percent with 95% intervals:\n{shown}\n{verdict}")
        return "\n\n".join(parts)

    @property
    def _ood_sets(self) -> list[str]:
        return list(next(iter(self.ood_scores.values())))

    def _scores(self, ood: str) -> tuple[list[np.ndarray], list[np.ndarray]]:
        return list(self.id_scores.values()), [sets[ood] for sets in self.ood_scores.values()]


def compare(
    model: Classifier | None,
    detectors: Mapping[str, Detector],
    *,
    train: Images | Outputs | None = None,
    test: Images | Outputs,
    ood: Mapping[str, Images | Outputs],
) -> Comparison:
    """Fit copies of the detectors and measure each against each OOD set, in shared passes.

    Args:
        model: The classifier that every detector reads, or None if every set is `Outputs`.
        detectors: The detectors, by the names to show.
        train: Labelled ID images, for the detectors that learn.
        test: Held-out ID images.
        ood: Sets of OOD images, by name.
    """
    check_model(model)
    for argument, named in [("detectors", detectors), ("ood", ood)]:
        if not isinstance(named, Mapping) or not named:
            raise ValueError(f"{argument} must be a dict with one or more named entries")
    for name, detector in detectors.items():
        if not isinstance(detector, Detector):
            raise TypeError(f"detectors[{name!r}] must be a Detector, like MSP(); got {detector}")
    # Opened first, so that a mistyped folder is refused before the long pass over `train`.
    test = open_input(model, test, "test")
    ood = {name: open_input(model, images, f"ood[{name!r}]") for name, images in ood.items()}
    sets = {"test": test} | {f"ood[{name!r}]": images for name, images in ood.items()}
    check_same_widths({name: s.widths() for name, s in sets.items() if isinstance(s, Outputs)})

    fitted = {name: detector.copy() for name, detector in detectors.items()}
    fit_to_images(list(fitted.values()), model, train)

    scorer = Scorer(model, list(fitted.values()))
    id_scores = dict(zip(fitted, scorer.score(test, "test", progress=True), strict=True))
    by_set = {name: scorer.score(ood[name], f"ood[{name!r}]", progress=True) for name in ood}
    ood_scores = {
        detector: {name: scores[row] for name, scores in by_set.items()}
        for row, detector in enumerate(fitted)
    }
    rows = [
        {"detector": detector, "ood": name, **_estimates(id_scores[detector], scores)}
        for detector in fitted
        for name, scores in ood_scores[detector].items()
    ]
    return Comparison(pd.DataFrame(rows), fitted, id_scores, ood_scores)


def in_percent(rows: pd.DataFrame) -> pd.DataFrame:
    """Rows of a comparison's table, with each metric as text such as `91.2 (89.9-92.3)`."""
    shown = rows[["detector"]].copy()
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


def _listed(names: list[Any], most: int = 6) -> str:
    shown = list(map(str, names))
    if len(shown) > most:
        shown[most - 1 :] = [f"{len(shown) - most + 1} more"]
    return " or ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))
