"""Small sets of real 16 px images, cut from the data that installs with scikit-learn."""

import numpy as np
from PIL import Image

from oodpaper.datasets.splits import Split

SIDE = 16
_BANDS = 4


def digits(first: int, split: str) -> Split:
    """Five digit classes from `first` on. Every third image is a test image."""
    from sklearn.datasets import load_digits

    data = load_digits()
    chosen = np.flatnonzero((data.target >= first) & (data.target < first + 5))
    chosen = chosen[(np.arange(len(chosen)) % 3 == 2) == (split == "test")]
    grey = np.round(data.images[chosen] * 255 / 16).astype(np.uint8)
    images = [
        Image.fromarray(image).resize((SIDE, SIDE), Image.Resampling.BILINEAR).convert("RGB")
        for image in grey
    ]
    source = (
        f"Handwritten digits {first}-{first + 4} (Alpaydin and Kaynak, 1998) from scikit-learn, "
        f"enlarged from 8 to {SIDE} px"
    )
    return Split(np.array(images), data.target[chosen].astype(np.int64) - first, source)


def photo_patches(photo: str, credit: str, split: str) -> Split:
    """A photo's tiles, labelled by their horizontal band. Every third column holds test tiles."""
    from sklearn.datasets import load_sample_image

    pixels = load_sample_image(photo)
    rows, columns = pixels.shape[0] // SIDE, pixels.shape[1] // SIDE
    tiles = pixels[: rows * SIDE, : columns * SIDE].reshape(rows, SIDE, columns, SIDE, 3)
    row, column = np.divmod(np.random.default_rng(0).permutation(rows * columns), columns)
    chosen = (column % 3 == 2) == (split == "test")
    source = (
        f"{SIDE} px tiles of scikit-learn's {photo} (by {credit}, CC BY 2.0), in {_BANDS} bands"
    )
    return Split(tiles[row[chosen], :, column[chosen]], row[chosen] * _BANDS // rows, source)
