import numpy as np
import pytest
import torch

import oodpaper as op
from oodpaper.scoring.fitting import fit_to_images
from oodpaper.scoring.scorer import Scorer
from tests.tiny_classifier import labelled_images, noise_images, tiny_model, tiny_net

EPSILONS = [0, 0.0005, 0.001, 0.0014, 0.002, 0.0024, 0.005, 0.01, 0.05, 0.1, 0.2]


def table_4():
    odin = [op.ODIN(t, epsilon) for t in [1, 10, 100, 1000] for epsilon in EPSILONS]
    return odin + [op.Mahalanobis(epsilon) for epsilon in EPSILONS]


def count_passes(net):
    """Images that go forward and backward through the network, from now on."""
    counts = {"forward": 0, "backward": 0}

    def backward(gradient):
        counts["backward"] += len(gradient)

    def forward(module, inputs):
        counts["forward"] += len(inputs[0])
        if inputs[0].requires_grad:
            inputs[0].register_hook(backward)

    net.register_forward_pre_hook(forward)
    return counts


def test_table_4_costs_51_forward_and_5_backward_passes():
    model, detectors = tiny_model(batch_size=4), table_4()
    fit_to_images(detectors, model, labelled_images(30))
    counts = count_passes(model.net)
    assert Scorer(model, detectors).score(noise_images(10)).shape == (55, 10)
    assert counts == {"forward": 51 * 10, "backward": 5 * 10}


def test_compare_passes_over_each_image_once_for_gradient_free_detectors():
    model = tiny_model()
    counts = count_passes(model.net)
    detectors = {"a": op.MSP(), "b": op.ODIN(), "c": op.Mahalanobis(), "d": op.POD()}
    ood = {"x": noise_images(7), "y": noise_images(5, 1)}
    op.compare(model, detectors, train=labelled_images(30), test=noise_images(11, 2), ood=ood)
    assert counts == {"forward": 30 + 11 + 7 + 5 + 7, "backward": 0}  # the fit's proofs take 7


def test_shared_passes_give_each_detector_the_scores_it_has_alone():
    model, train, images = tiny_model(), labelled_images(30), noise_images(5)
    together = table_4()
    fit_to_images(together, model, train)
    alone = [detector.fit(model, train).score(images) for detector in table_4()]
    np.testing.assert_array_equal(Scorer(model, together).score(images), alone)


def test_a_users_torch_detector_gets_the_input_step():
    class FirstLogit(op.Detector):
        def score_outputs(self, batch):
            return batch.logits[:, 0]

    detector, images = FirstLogit().fit(tiny_model()), noise_images(5)
    before = detector.score(images)
    detector.epsilon = 0.001
    assert (detector.score(images) > before).all()


@pytest.mark.parametrize("read", [np.asarray, torch.detach])
def test_an_input_step_without_a_gradient_is_refused(read):
    class NoGradient(op.Detector):
        epsilon = 0.01

        def score_outputs(self, batch):
            return read(batch.logits.detach())[:, 0]

    with pytest.raises(ValueError, match="needs a gradient"):
        NoGradient().fit(tiny_model()).score(noise_images(2))


@pytest.mark.parametrize("scale", [1e-12, 1e12])
def test_a_float16_network_steps_as_float32_does_however_steep_the_score(scale):
    class Scaled(op.Detector):
        def score_outputs(self, batch):
            return scale * batch.features[:, 0]

    def gain(net):
        still, moved = (Scaled().fit(tiny_model(net)) for _ in range(2))
        moved.epsilon = 0.02
        return moved.score(noise_images(8)) - still.score(noise_images(8))

    np.testing.assert_allclose(gain(tiny_net().half()), gain(tiny_net()), rtol=0.1)


def test_a_gradient_that_is_nan_is_refused():
    class Root(op.Detector):
        epsilon = 0.01

        def score_outputs(self, batch):
            return (0 * batch.features[:, 0]).sqrt()

    with pytest.raises(ValueError, match=r"Root's gradient is NaN for images\[0\]"):
        Root().fit(tiny_model()).score(noise_images(2))


def test_a_users_fit_can_train_by_gradient():
    class Centre(op.Detector):
        def fit_outputs(self, train):
            self.centre = torch.zeros(6, dtype=torch.float64, requires_grad=True)
            (train.features - self.centre).square().mean(dim=0).sum().backward()
            torch.optim.SGD([self.centre], lr=0.5).step()

        def score_outputs(self, batch):
            return -(batch.features - self.centre).norm(dim=1)

    images = noise_images(8)
    features = tiny_model().outputs(images).features
    expected = -(features - features.mean(dim=0)).norm(dim=1)
    np.testing.assert_allclose(Centre().fit(tiny_model(), images).score(images), expected)


@pytest.mark.parametrize("name", ["model", "calibration"])
def test_a_users_attribute_is_not_overwritten_in_silence(name):
    class Own(op.MaxLogit):
        def fit_outputs(self, train):
            setattr(self, name, train.features.mean(dim=0))

    with pytest.raises(ValueError, match=f"Own sets self.{name}"):
        Own().fit(tiny_model(), noise_images(4))
