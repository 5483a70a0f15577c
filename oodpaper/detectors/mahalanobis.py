"""Distance to the nearest class under one Gaussian covariance."""

from dataclasses import dataclass

import torch
from torch import Tensor

from oodpaper.classifier.outputs import Outputs
from oodpaper.detectors.base import Detector, required_labels
from oodpaper.system.checks import check_choice, check_number

# Directions with no variance are given this share of the largest variance. It lies far above
# the rounding noise of float32 features, and far below any variance that a network means.
_VARIANCE_FLOOR = 1e-10
_IMAGES_PER_FEATURE = 2  # with fewer, the smallest variances are mostly chance


@dataclass(eq=False)
class Mahalanobis(Detector):
    """Minus the squared Mahalanobis distance to the nearest class (Lee et al., 2018; Eq. 4).

    Args:
        epsilon: The input step (Eq. 12), in [0, 1] pixels.
        pseudo_inverse: Ignore the directions in which the training features never vary, as the
            paper does. By default an image that moves along one counts as very far away,
            and with under 2 training images a feature, the covariance is shrunk towards a sphere.
    """

    epsilon: float = 0.0
    pseudo_inverse: bool = False

    def __post_init__(self) -> None:
        check_number("epsilon", self.epsilon, zero_allowed=True)
        check_choice("pseudo_inverse", self.pseudo_inverse, [False, True])

    def fit_outputs(self, train: Outputs) -> None:
        self._fit(train, is_shrunk=self._has_few_images(train))

    def _fit(self, train: Outputs, is_shrunk: bool) -> None:
        classes, index = required_labels(self, train).unique(return_inverse=True)
        train, width = train.but(labels=index), train.held("features").shape[1]
        means = torch.zeros(len(classes), width, dtype=torch.float64)
        covariance = torch.zeros(width, width, dtype=torch.float64)
        for batch in train.batches():  # so that a large set is never held in float64
            means.index_add_(0, required_labels(self, batch), self._embedding(batch))
        means /= index.bincount()[:, None]  # Eq. 9
        for batch in train.batches():
            centred = self._embedding(batch) - means[batch.labels]
            covariance += centred.T @ centred / len(train)  # Eq. 10
        if not covariance.any():
            raise ValueError(
                "Mahalanobis needs features that vary within a class; got none that do, in "
                f"{len(train)} images of {len(classes)} classes"
            )
        if is_shrunk:
            covariance = _shrunk(covariance, len(train) - len(classes))
        self.whitening = self._inverse_square_root(covariance)
        self.whitened_means = means @ self.whitening

    def score_outputs(self, batch: Outputs) -> Tensor:
        whitened = self._embedding(batch) @ self.whitening
        closeness = 2 * whitened @ self.whitened_means.T - self.whitened_means.square().sum(dim=1)
        nearest = closeness.argmax(dim=1)  # Eq. 11, with the square multiplied out
        return -(whitened - self.whitened_means[nearest]).square().sum(dim=1)  # Eq. 4

    def _embedding(self, outputs: Outputs) -> Tensor:
        return outputs.features

    def _has_few_images(self, train: Outputs) -> bool:
        spare = len(train) - len(required_labels(self, train).unique())  # each mean uses one up
        needed = _IMAGES_PER_FEATURE * train.held("features").shape[1]
        return spare < needed and not self.pseudo_inverse

    def _inverse_square_root(self, covariance: Tensor) -> Tensor:
        """W such that W W' inverts the covariance. Distances through W cannot be negative."""
        variances, directions = torch.linalg.eigh(covariance)
        if self.pseudo_inverse:
            cutoff = variances.max() * len(variances) * torch.finfo(variances.dtype).eps  # SciPy's
            return directions[:, variances > cutoff] / variances[variances > cutoff].sqrt()
        return directions / variances.clamp(min=variances.max() * _VARIANCE_FLOOR).sqrt()


def _shrunk(covariance: Tensor, samples: int) -> Tensor:
    """Oracle approximating shrinkage (Chen et al., 2010), in scikit-learn's form."""
    total = covariance.trace()
    sphere = torch.eye(len(covariance), dtype=covariance.dtype) * total / len(covariance)
    squares, spread = covariance.square().sum(), (covariance - sphere).square().sum()
    share = ((squares + total**2) / ((samples + 1) * spread)).clamp(max=1)
    return covariance.lerp(sphere, share)
