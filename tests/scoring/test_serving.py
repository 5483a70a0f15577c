import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest
import torch

import oodpaper as op
from oodpaper.detectors import PODFineTuned
from oodpaper.detectors.loading import _built_in
from tests.tiny_classifier import (
    MEAN,
    STD,
    as_pixels,
    labelled_images,
    noise_images,
    tiny_model,
    tiny_net,
)

TRAIN, HELD_OUT = labelled_images(90), labelled_images(60, seed=1)[0]
PIXELS = as_pixels(np.r_[labelled_images(9, seed=2)[0], noise_images(8)])


def calibrated(detector, model=None):
    return detector.fit(model or tiny_model(), TRAIN).calibrate(HELD_OUT)


class Several(torch.nn.Module):
    """One export for all, since each takes seconds."""

    def __init__(self, detectors):
        super().__init__()
        self.parts = torch.nn.ModuleList(detector.as_module() for detector in detectors)

    def forward(self, pixels):
        return [torch.stack(found) for found in zip(*(p(pixels) for p in self.parts), strict=True)]


def test_every_built_in_detector_gives_the_same_under_onnxruntime():
    layered = op.Gram(["1", "5"], orders=3), op.LayeredMahalanobis(["1", "5"], [2, 1])
    others = set(_built_in(op.Detector)) - {PODFineTuned, *map(type, layered)}
    schemes = op.POD(3, "max", "min"), op.POD(3, "average", "max")
    detectors = [calibrated(d) for d in [*(kind() for kind in others), *layered, *schemes]]
    program = torch.onnx.export(
        Several(detectors).eval(), (PIXELS[:2],), dynamic_shapes=({0: "images"},), verbose=False
    )
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString())
    for pixels in (PIXELS[:1], PIXELS):
        answers = session.run(None, {"pixels": pixels.numpy()})
        for detector, label, score, is_ood in zip(detectors, *answers, strict=True):
            expected, scale = detector.predict(pixels), abs(detector.score(PIXELS)).max()
            np.testing.assert_allclose(
                score, expected.score, 0, 1e-5 * scale, err_msg=str(detector)
            )
            assert np.array_equal(label, expected.label) and np.array_equal(is_ood, expected.is_ood)
    assert 0.1 < answers[2].mean() < 0.9


@pytest.mark.parametrize("detector", [op.KNN(), op.ODIN(epsilon=0.01)], ids=str)
def test_predict_gives_the_networks_class_with_the_score_and_the_flag(detector):
    label, score, is_ood = calibrated(detector).predict(PIXELS)
    inputs = (PIXELS - torch.tensor(MEAN).view(3, 1, 1)) / torch.tensor(STD).view(3, 1, 1)
    assert label.dtype == np.int64 and label.tolist() == tiny_net()(inputs).argmax(1).tolist()
    assert np.array_equal(score, detector.score(PIXELS))
    assert np.array_equal(is_ood, detector.is_ood(PIXELS))


def test_predict_makes_one_pass():
    detector, passes = calibrated(op.KNN()), []
    detector.model.net.register_forward_pre_hook(lambda _, given: passes.append(len(given[0])))
    detector.predict(PIXELS)
    assert passes == [len(PIXELS)]


def test_the_module_resizes_and_outlives_further_training():
    net = torch.nn.Sequential(tiny_net(), torch.nn.Softmax(1)).train()
    detector = calibrated(op.Energy(), tiny_model(net, size=6, crop=0.75))
    pixels = torch.rand(5, 3, 11, 11)
    expected, module = detector.score(pixels), detector.as_module()
    net[0][0].weight.data += 1
    any_count = ({0: torch.export.Dim.DYNAMIC},)
    exported = torch.export.export(module, (pixels[:2],), dynamic_shapes=any_count).module()
    for served in (module, exported):
        np.testing.assert_allclose(served(pixels)[1], expected, rtol=1e-5)
    assert net.training and net[0][0].weight.requires_grad


def test_the_module_flags_an_image_with_a_nan_pixel():
    assert calibrated(op.MaxLogit()).as_module()(torch.full((1, 3, 6, 6), torch.nan))[2]


def test_what_cannot_be_served_says_why():
    for serve in (op.Detector.as_module, lambda detector: detector.predict(PIXELS)):
        with pytest.raises(ValueError, match="has no threshold"):
            serve(op.MSP().fit(tiny_model()))
    with pytest.raises(ValueError, match="Use predict, or a detector with epsilon=0"):
        calibrated(op.ODIN(epsilon=0.01)).as_module()
    with pytest.raises(ValueError, match="fitted to a PyTorch network"):
        op.MSP().fit().calibrate(tiny_model().outputs(HELD_OUT)).as_module()
    with pytest.raises(ValueError, match=r"floats in \[0, 1\]"):
        calibrated(op.MSP()).as_module()(torch.from_numpy(HELD_OUT))


def test_threads_that_share_a_detector_get_their_own_images_scores():
    detector = calibrated(op.KNN(), tiny_model(layer="2"))
    detector.model.net[4].register_forward_hook(lambda *_: time.sleep(0.01))  # lets another in
    for predict in (detector.predict, detector.as_module()):
        with ThreadPoolExecutor(4) as threads:
            found = [float(score[0]) for _, score, _ in threads.map(predict, PIXELS.split(1))]
        np.testing.assert_allclose(found, detector.score(PIXELS), atol=1e-5)
