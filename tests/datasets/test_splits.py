import numpy as np
import pytest

from oodpaper.datasets.splits import Split, load_split, save_split
from oodpaper.system.storage import DamagedFileError


def numbered_split(labels):
    """Each image's pixels hold its index."""
    index = np.arange(len(labels), dtype=np.uint8)
    return Split(np.tile(index[:, None, None, None], (1, 2, 2, 3)), np.array(labels), "a test")


@pytest.mark.parametrize(("fraction", "kept"), [(0.1, (10, 5)), (0.29, (29, 15)), (0.5, (50, 27))])
def test_the_low_regime_keeps_the_first_images_of_each_class(fraction, kept):
    labels = np.random.default_rng(0).permutation([7] * 100 + [3] * 55)
    subset = numbered_split(labels).per_class_fraction(fraction)
    first = [*np.flatnonzero(labels == 7)[: kept[0]], *np.flatnonzero(labels == 3)[: kept[1]]]
    assert subset.images[:, 0, 0, 0].tolist() == sorted(first)
    assert subset.labels.tolist() == labels[sorted(first)].tolist()


def test_a_random_subset_has_the_same_size_and_other_images():
    split = numbered_split([0, 1] * 100)
    subset = split.per_class_fraction(0.1, np.random.default_rng(0))
    assert np.bincount(subset.labels).tolist() == [10, 10]
    assert subset.fingerprint != split.per_class_fraction(0.1).fingerprint


def test_a_fraction_that_empties_a_class_is_refused():
    with pytest.raises(ValueError, match="keeps 1 of the 10 images of class 4"):
        numbered_split([0] * 50 + [4] * 10).per_class_fraction(0.1)


def test_channel_statistics_match_numpy():
    images = np.random.default_rng(0).integers(0, [50, 150, 256], (9, 4, 4, 3)).astype(np.uint8)
    mean, std = Split(images, np.zeros(9, int), "").channel_statistics
    np.testing.assert_allclose(mean, (images / 255).mean(axis=(0, 1, 2)))
    np.testing.assert_allclose(std, (images / 255).std(axis=(0, 1, 2)))


def test_a_file_saved_by_hand_equals_our_own(tmp_path):
    split = numbered_split([0, 1, 2])
    save_split(tmp_path / "ours.npz", split)
    np.savez_compressed(
        tmp_path / "theirs.npz",
        images=np.asfortranarray(split.images),
        labels=split.labels.astype(np.uint8)[:, None],  # as Keras gives them
    )
    ours, theirs = (load_split(tmp_path / name) for name in ("ours.npz", "theirs.npz"))
    assert ours.fingerprint == theirs.fingerprint == split.fingerprint


def test_a_replaced_file_is_read_again(tmp_path):
    for labels in ([0, 1], [1, 0]):
        save_split(tmp_path / "x.npz", numbered_split(labels))
        assert load_split(tmp_path / "x.npz").labels.tolist() == labels


@pytest.mark.parametrize(
    ("arrays", "found"),
    [
        ({"x": np.zeros(1)}, "holds"),
        ({"images": np.zeros((2, 4, 4, 3))}, "float64"),
        ({"images": np.zeros((2, 3, 4, 4), np.uint8)}, r"\(2, 3, 4, 4\)"),
        ({"images": np.zeros((2, 4, 4, 3), np.uint8), "labels": np.zeros(3, int)}, "for 2 images"),
    ],
)
def test_a_wrong_file_is_named_with_what_it_holds(tmp_path, arrays, found):
    np.savez(tmp_path / "mine.npz", **arrays)
    with pytest.raises(DamagedFileError, match=f"mine.npz cannot be read.*{found}"):
        load_split(tmp_path / "mine.npz")
