import pandas as pd
import pytest

from oodpaper.comparison.stand_ins import MISTAKES
from oodpaper.report.stand_in_trial import regrets


def test_regret_is_the_gap_to_the_best_on_real_images():
    aurocs = {
        "a": [90, 80, 70],
        "b": [60, 80, 64],
        "made": [1, 2, 3],
        MISTAKES: [3, 2, 2],
    }
    rows = [
        ("net", ood, name, auroc / 100, ood in ("a", "b"))
        for ood, row in aurocs.items()
        for name, auroc in zip(["msp", "knn", "combined"], row, strict=True)
    ]
    found = regrets(pd.DataFrame(rows, columns=["network", "ood", "detector", "auroc", "is_real"]))
    assert found["The corruptions alone"].tolist() == pytest.approx([20, 16])
    assert found["Wrong predictions alone"].tolist() == pytest.approx([0, 20])
    assert found["A blind pick, on average"].tolist() == pytest.approx([10, 12])
