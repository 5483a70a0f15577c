import re

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.metrics import average_precision_score, roc_auc_score
from torch.utils.data import DataLoader, TensorDataset

import oodpaper as op
from tests.tiny_classifier import as_pixels, labelled_images, noise_images, tiny_model, tiny_net


class Column(op.Detector):
    def __init__(self, index):
        self.index = index

    def score_outputs(self, batch):
        return batch.features[:, self.index]


def compare_columns(inside, **ood):
    detectors = {f"d{index}": Column(index) for index in range(inside.shape[1])}
    ood = {name: op.Outputs(scores) for name, scores in ood.items()}
    return op.compare(None, detectors, test=op.Outputs(inside), ood=ood)


def normal(shifts, count=300, seed=0):
    return np.random.default_rng(seed).normal(shifts, 1, (count, len(shifts)))


def test_the_table_matches_scikit_learn():
    inside, outside = normal([2, 1]).round(1), normal([0, 0], 200, seed=1).round(1)
    table = compare_columns(inside, far=outside).table
    assert table[["detector", "ood"]].values.tolist() == [["d0", "far"], ["d1", "far"]]
    is_ood, scores = np.arange(500) >= 300, -np.vstack([inside, outside]).T
    assert list(table["auroc"]) == pytest.approx([roc_auc_score(is_ood, s) for s in scores])
    assert list(table["aupr"]) == pytest.approx(
        [average_precision_score(is_ood, s) for s in scores]
    )
    assert table["fnr95"][0] == op.fnr_at_95(inside[:, 0], outside[:, 0])
    assert table["fpr95"][0] == op.fpr_at_95(inside[:, 0], outside[:, 0])


def test_it_says_whether_the_best_can_be_told_from_the_second():
    close, clear = normal([0, 0, 0], seed=1), normal([0, 1, 0], seed=2)
    result = compare_columns(normal([2, 2, 0]), close=close, clear=clear)
    assert [len(tied) for tied in result.best["tied"]] == [1, 0]
    assert "cannot be told from" in result.verdicts()["close"]
    assert "d0 is clearly ahead of the second, d1" in result.verdicts()["clear"]
    assert result.verdicts()["clear"] in " ".join(repr(result).split())


def test_pairing_finds_a_gap_that_the_separate_intervals_hide():
    inside, outside = normal([1]), normal([0], seed=1)
    result = compare_columns(inside + [0.05, 0], far=outside + [0, 0])
    assert result.table["auroc_low"][0] < result.table["auroc"][1]
    assert result.differences["clear"].all()


def test_the_win_matrix_counts_ood_sets():
    sets = {"a": normal([0, 1], seed=1), "b": normal([0, 1], seed=2), "c": normal([1, 0], seed=3)}
    assert compare_columns(normal([2, 2]), **sets).wins.values.tolist() == [[0, 2], [1, 0]]


def test_the_best_of_44_random_scorers_is_an_oracle_figure_beside_a_held_out_one():
    results = [
        compare_columns(normal([0] * 44, 100, seed), x=normal([0] * 44, 100, seed + 50))
        for seed in range(12)
    ]
    assert np.mean([r.best["oracle_auroc"][0] for r in results]) > 0.57
    assert np.mean([r.best["held_out_auroc"][0] for r in results]) == pytest.approx(0.5, abs=0.025)
    assert "oracle figure" in results[0].verdicts()["x"]


def test_scaling_every_score_changes_no_figure():
    inside, outside = normal([1, 2]), normal([0, 0], seed=1)
    plain, scaled = (compare_columns(inside * k, x=outside * k) for k in (1, 1e4))
    assert plain.table.equals(scaled.table) and plain.differences.equals(scaled.differences)


def test_one_image_on_each_side_gives_no_clear_winner():
    result = compare_columns(np.array([[1.0, 0]]), x=np.array([[0, 1.0]]))
    assert "cannot be told" in repr(result) and "rough" in repr(result)


def test_the_callers_detectors_stay_unfitted():
    detector = op.POD()
    sets = {"train": labelled_images(30), "test": noise_images(4), "ood": {"x": noise_images(4, 1)}}
    result = op.compare(tiny_model(), {"pod": detector}, **sets)
    assert not detector.is_fitted
    assert np.array_equal(result.detectors["pod"].score(sets["test"]), result.id_scores["pod"])


def test_changed_weights_and_files_under_the_same_names_are_read_afresh(tmp_path):
    def scores(model):
        result = op.compare(model, {"msp": op.MSP()}, test=tmp_path, ood={"x": noise_images(2)})
        return result.id_scores["msp"]

    model, images = tiny_model(), noise_images(2)
    for image, seed in [(images[0], 0), (images[1], 0), (images[1], 1)]:
        Image.fromarray(image).save(tmp_path / "a.png")
        model.net.load_state_dict(tiny_net(seed).state_dict())
        assert scores(model) == op.MSP().fit(tiny_model(tiny_net(seed))).score(image[None])


def test_a_detector_that_works_in_place_cannot_change_anothers_scores():
    class Careless(op.Detector):
        def fit_outputs(self, train):
            self.score_outputs(train)

        def score_outputs(self, batch):
            for tensor in (batch.features, batch.logits, *batch.head):
                tensor.zero_()
            return torch.zeros(len(batch))

    model, train, test = tiny_model(), labelled_images(30), noise_images(4)
    detectors = {"careless": Careless(), "react": op.ReAct()}
    result = op.compare(model, detectors, train=train, test=test, ood={"x": test})
    assert np.array_equal(result.id_scores["react"], op.ReAct().fit(model, train).score(test))


def test_the_overall_ranking_gives_the_mean_and_the_worst_case():
    inside, sets = normal([2, 2]), {"a": normal([-2, 1], seed=1), "b": normal([1.5, 1], seed=2)}
    result, is_id = compare_columns(inside, **sets), np.arange(600) < 300
    for row, column in zip(result.overall.itertuples(), (0, 1), strict=True):
        aurocs = {n: roc_auc_score(is_id, np.r_[inside, s][:, column]) for n, s in sets.items()}
        assert row.mean_auroc == pytest.approx(np.mean(list(aurocs.values())))
        assert row.worst_auroc == pytest.approx(min(aurocs.values()))
        assert row.worst_ood == min(aurocs, key=aurocs.get)
    assert re.fullmatch("By mean AUROC, d0 .* best worst case is .*, with d1.", result.decision())


def test_detectors_that_all_separate_the_sets_have_no_leader():
    result = compare_columns(normal([50, 60, 70]), far=normal([0, 0, 0], seed=1))
    assert result.verdicts()["far"] == result.decision() == "d0, d1 and d2 are level at 100.0%."


def test_a_grid_is_chosen_on_the_validation_images_and_measured_on_the_test_images():
    inside, outside = normal([3, 1, 0]), normal([0, 0, 0], seed=1)
    validation = normal([0, 2, 1], seed=2), normal([0, 0, 0], seed=3)
    result = op.compare(
        None,
        {"grid": [Column(0), Column(1), Column(2)], "plain": Column(0)},
        test=op.Outputs(inside),
        ood={"x": op.Outputs(outside)},
        validation=tuple(map(op.Outputs, validation)),
    )
    is_id = np.arange(600) < 300
    expected = [roc_auc_score(is_id, scores) for scores in np.vstack(validation).T]
    assert result.tuning["auroc"].tolist() == pytest.approx(expected)
    assert result.tuning["chosen"].tolist() == [False, True, False]
    assert result.detectors["grid"].index == 1 and "index=1" in repr(result)
    assert result.table["setting"].tolist() == ["index=1", ""]
    assert result.table["auroc"][0] == pytest.approx(
        roc_auc_score(is_id, np.r_[inside, outside][:, 1])
    )


def test_a_grid_costs_one_pass_over_each_set():
    model, seen = tiny_model(), []
    model.net.register_forward_pre_hook(lambda _, given: seen.append(len(given[0])))
    sets = {"train": labelled_images(30), "test": noise_images(4), "ood": {"x": noise_images(5, 1)}}
    grids = {"knn": [op.KNN(k) for k in (1, 2, 3)], "odin": [op.ODIN(1), op.ODIN(10)]}
    op.compare(model, grids, **sets, validation=(noise_images(6, 2), noise_images(7, 3)))
    assert sorted(n for n in seen if n > 1) == [3, 4, 5, 6, 7, 30]  # the head is proved on 3


def test_tuning_on_a_part_of_the_test_images_is_refused():
    test, ood, grid = noise_images(20), noise_images(20, 1), {"odin": [op.ODIN(1), op.ODIN(10)]}
    validation = noise_images(5, 2), ood[:5].copy()
    with pytest.raises(ValueError, match=r"5 of .* from ood\['x'\] are also validation"):
        op.compare(tiny_model(), grid, test=test, ood={"x": ood}, validation=validation)


@pytest.mark.parametrize("side, name", [(0, "test"), (1, r"ood\['x'\]")])
def test_tuning_on_a_whole_test_set_is_refused_before_any_pass(side, name):
    model, passes = tiny_model(), []
    model.net.register_forward_pre_hook(lambda _, given: passes.append(len(given[0])))
    test, ood, grid = noise_images(99), noise_images(99, 1), {"odin": [op.ODIN(1), op.ODIN(10)]}
    validation = [noise_images(5, 2), noise_images(5, 3)]
    validation[side] = (test, ood)[side].copy()
    with pytest.raises(ValueError, match=f"from {name} are also validation"):
        op.compare(model, grid, test=test, ood={"x": ood}, validation=validation)
    assert sum(passes) < 10


def test_the_stand_ins_are_what_their_names_say():
    model, images = tiny_model(batch_size=7), labelled_images(40, side=8)[0]
    labels = np.arange(40) % 3
    result = op.compare(model, {"msp": op.MSP()}, test=(images, labels))
    order = [4, 5, 0, 1, 6, 7, 2, 3]
    pixels = as_pixels(images).numpy()
    expected = {
        "noisy": (pixels + np.random.default_rng(0).normal(0, 0.25, pixels.shape)).clip(0, 1),
        "blurred": np.broadcast_to(pixels.mean(axis=(2, 3), keepdims=True), pixels.shape),
        "shuffled": images[:, order][:, :, order],
        "inverted": 255 - images,
    }
    msp = result.detectors["msp"]
    for name, changed in expected.items():
        found = result.ood_scores["msp"][f"stand-in: {name}"]
        np.testing.assert_allclose(found, msp.score(changed), atol=1e-4)
    is_right = model.outputs(images).logits.argmax(1).numpy() == labels
    (row,) = result.ranking("stand-in: wrong predictions").itertuples()
    assert row.auroc == pytest.approx(roc_auc_score(is_right, msp.score(images)))
    assert "No OOD images were given" in " ".join(repr(result).split())


def test_a_loader_that_shuffles_keeps_each_label_with_its_prediction():
    model, pixels = tiny_model(), as_pixels(noise_images(30))
    labels = torch.arange(30) % 3
    right = model.outputs(pixels).logits.argmax(1) == labels
    generator = torch.Generator().manual_seed(0)
    loader = DataLoader(TensorDataset(pixels, labels), 8, shuffle=True, generator=generator)
    result = op.compare(model, {"msp": op.MSP()}, test=loader)
    expected = result.detectors["msp"].score(pixels[~right])
    found = result.ood_scores["msp"]["stand-in: wrong predictions"]
    np.testing.assert_allclose(np.sort(found), np.sort(expected), atol=1e-5)


@pytest.mark.parametrize("labels", [None, np.arange(40) % 4, np.arange(40) % 2])
def test_wrong_predictions_stand_in_only_if_the_labels_are_the_networks(labels):
    with pytest.warns(UserWarning, match="not labelled with the network's classes"):
        result = op.compare(tiny_model(), {"msp": op.MSP()}, test=(noise_images(40), labels))
    assert len(result.table) == 4


def test_a_file_that_is_no_image_is_named_before_the_training_images_are_read(tmp_path):
    (tmp_path / "a.png").touch()
    train = iter(noise_images(3))
    with pytest.raises(ValueError, match="a.png cannot be read"):
        op.compare(tiny_model(), {"knn": op.KNN()}, train=train, test=tmp_path)
    assert len(list(train)) == 3


@pytest.mark.parametrize(
    "change, message",
    [
        ({"model": tiny_net()}, "Wrap a network as Classifier"),
        ({"model": None}, "test must be Outputs"),
        ({"detectors": [op.MSP()]}, "detectors must be a dict"),
        ({"detectors": {"a": op.MSP}}, r"detectors\['a'\] must be a Detector"),
        ({"detectors": {"a": op.KNN()}}, "KNN needs training images"),
        ({"detectors": {"a": []}}, "or a list; got"),
        ({"detectors": {"a": [op.MSP(), op.ODIN()]}}, "test images would flatter it"),
        ({"validation": noise_images(2)}, r"the pair \(id_images, ood_images\)"),
        ({"ood": None, "test": iter(noise_images(2))}, "cannot be a generator"),
        ({"ood": None, "test": op.Outputs(logits=[[1, 2]])}, "Outputs with logits and labels"),
        ({"ood": noise_images(2)}, "ood must be a dict"),
        ({"ood": {"far": "no/such/folder"}}, r"ood\['far'\]: there is no folder"),
        (
            {"test": op.Outputs(logits=[[1, 2]]), "ood": {"x": op.Outputs(logits=[[1, 2, 3]])}},
            r"test and ood\['x'\] come from different models, with 2 and 3 logits",
        ),
    ],
)
def test_bad_arguments_are_named(change, message):
    arguments = {"model": tiny_model(), "detectors": {"a": op.MSP()}, "test": noise_images(2)}
    with pytest.raises((ValueError, TypeError, FileNotFoundError), match=message):
        op.compare(**arguments | {"ood": {"x": noise_images(2)}} | change)


def test_costs_need_no_disk_and_bear_with_a_tensor_that_cannot_be_saved(monkeypatch):
    monkeypatch.delattr("oodpaper.scoring.saving.write_bytes")
    detectors = {"knn": op.KNN(), "odd": op.MSP()}
    detectors["odd"].spectrum = torch.zeros(3, dtype=torch.complex128)
    sets = {"train": labelled_images(900), "test": noise_images(4), "ood": {"x": noise_images(5)}}
    knn, odd = op.compare(tiny_model(), detectors, **sets).costs(sets["test"])["bytes"]
    assert (
        0 < knn - 900 * (6 * 4 + 2 * 8) - 2**14 < 2000
    )  # features, a scale and an offset; a sketch
    assert np.isnan(odd)
