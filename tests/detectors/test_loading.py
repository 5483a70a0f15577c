import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

import oodpaper as op
from tests.tiny_classifier import MEAN, STD, labelled_images, noise_images, tiny_model, tiny_net


class Holder(op.Detector):
    def __init__(self, **state):
        vars(self).update(state)

    def score_outputs(self, batch):
        return batch.logits[:, 0]


@pytest.fixture
def path(tmp_path):
    op.POD().fit(tiny_model(size=6), labelled_images(30)).save(tmp_path / "pod.safetensors")
    return tmp_path / "pod.safetensors"


def test_format_1_stays_readable():
    """Version 0.1.0 wrote this file: each detector, its input and its scores. Never rewrite it."""
    held = op.load_detector(Path(__file__).with_name("format_1.safetensors"), None, Holder)
    assert len(held.detectors) == 18
    for detector, scores in zip(held.detectors, held.scores, strict=True):
        np.testing.assert_allclose(detector.score(held.batch), scores, rtol=1e-9, atol=1e-9)
    assert held.calibration.images == 60


def test_a_fresh_process_loads_every_built_in_detector():
    program = (
        "import sys, oodpaper as op\n"
        "class Holder(op.MSP): pass\n"
        "print(op.load_detector(sys.argv[1], None, Holder).detectors)"
    )
    file = Path(__file__).with_name("format_1.safetensors")
    assert "Combined()" in subprocess.check_output([sys.executable, "-c", program, file], text=True)


def test_a_bare_network_gets_the_saved_preprocessing(path):
    loaded = op.load_detector(path, tiny_net())
    assert loaded.model.settings() == tiny_model(size=6).settings()
    assert op.load_detector(path, tiny_model()).model.settings() == loaded.model.settings()


def test_other_weights_or_preprocessing_are_refused(path):
    nudged = tiny_net()
    nudged[1].running_mean[0] += 1e-6
    for model, message in [
        (tiny_model(tiny_net(seed=1), size=6), "other weights"),
        (nudged, "other weights"),
        (op.Classifier(tiny_net(), 0.5, STD, size=6), "fitted with mean="),
        (op.Classifier(tiny_net(), MEAN, STD, "4", size=6), "layer=None, but the model has '4'"),
        (tiny_model(size=8), "size=6"),
    ]:
        with pytest.raises(ValueError, match=message):
            op.load_detector(path, model)


def test_a_fit_to_weights_that_have_since_changed_is_not_saved(tmp_path):
    detector = op.POD().fit(tiny_model(), labelled_images(30))
    detector.model.net[0].weight.data += 1
    with pytest.raises(ValueError, match="changed since the detector was fitted"):
        detector.save(tmp_path / "stale")


def test_a_users_state_comes_back_as_it_was(tmp_path):
    state = {
        "numbers": [1, 2.5, np.inf, None, True, np.float32(3)],
        "by_class": {0: np.arange(3)[::-1], ("a", 1): torch.eye(2, dtype=torch.bfloat16).T},
        "names": np.array(["é", "b"]),
        "seen": {4},
    }
    Holder(**state).fit().save(tmp_path / "own")
    loaded = op.load_detector(tmp_path / "own", detector_class=Holder)
    assert repr({name: getattr(loaded, name) for name in state}) == repr(state)
    with pytest.raises(ValueError, match="class Holder; pass that class as detector_class"):
        op.load_detector(tmp_path / "own")


def test_state_that_needs_pickle_is_named_and_the_old_file_stays(path):
    before = path.read_bytes()
    with pytest.raises(TypeError, match=r"Holder.parts\[1\] cannot be saved.* Linear"):
        Holder(parts=[1, torch.nn.Linear(1, 1)]).fit().save(path)
    assert path.read_bytes() == before


def test_other_files_are_refused(path):
    newer = safetensors.torch.save({}, {"oodpaper": json.dumps({"format": 4})})
    weights = safetensors.torch.save(tiny_net().state_dict())
    for content, message in [
        (path.read_bytes()[:-10], "not a whole saved detector"),
        (b"", "not a whole saved detector"),
        (weights, "not a whole saved detector"),
        (newer, "format 4.*Upgrade"),
    ]:
        path.write_bytes(content)
        with pytest.raises(ValueError, match=message):
            op.load_detector(path, tiny_net())


def test_a_detector_loaded_without_a_model_scores_arrays(path):
    images = noise_images(3)
    expected = op.load_detector(path, tiny_net()).score(images)
    assert np.array_equal(op.load_detector(path).score(tiny_model().outputs(images)), expected)


class WithFeatures(torch.nn.Sequential):
    def forward(self, x):
        return (features := self[0](x)), self[1](features)


def release_1(name):
    """Release 1 wrote these files: a detector on a network, with its weights and its scores."""
    path = Path(__file__).with_name("release_1") / f"{name}.safetensors"
    held, net = op.load_detector(path, None, Holder), tiny_net()
    net.load_state_dict(held.weights)
    return path, net, held


def test_a_detector_of_release_1_still_knows_its_network_and_is_served(tmp_path):
    path, net, held = release_1("combined")
    op.load_detector(path, net, Holder).save(tmp_path / "again")
    for file in (path, tmp_path / "again"):
        detector = op.load_detector(file, net, Holder).detector
        np.testing.assert_allclose(detector.score(held.pixels), held.scores, atol=1e-4)
        np.testing.assert_allclose(detector.as_module()(held.pixels)[1], held.scores, atol=1e-4)


def test_release_2s_detectors_keep_their_scores_and_thresholds():
    """Release 2 wrote this file: calibrated detectors, with their weights, input and scores."""
    path = Path(__file__).with_name("release_2") / "fitted.safetensors"
    net = tiny_net()
    net.load_state_dict(op.load_detector(path, None, Holder).weights)
    held = op.load_detector(path, net, Holder)
    assert len(held.detectors) == 7
    for detector, scores in zip(held.detectors, held.scores, strict=True):
        np.testing.assert_allclose(detector.predict(held.pixels).score, scores, atol=1e-4)


def test_a_threshold_that_rests_on_misread_logits_is_refused_however_often_it_is_saved(tmp_path):
    path, net, held = release_1("misread")
    model = tiny_model(WithFeatures(net[:-1], net[-1]))
    op.load_detector(path, model, Holder).save(tmp_path / "again")
    by_release_2 = Path(__file__).with_name("release_2") / "misread_again.safetensors"
    for file in (path, by_release_2, tmp_path / "again"):
        detector = op.load_detector(file, model, Holder).detector
        with pytest.raises(ValueError, match="misread the network's logits.*Fit it again"):
            detector.score(held.pixels)
    expected = op.MSP().fit(tiny_model(net)).score(held.pixels)
    np.testing.assert_allclose(detector.fit(model).score(held.pixels), expected)


class Cosine(torch.nn.Linear):
    def forward(self, x):
        return 5 * torch.cosine_similarity(x[:, None], self.weight, dim=2)


@pytest.mark.parametrize("after", [torch.nn.Identity(), torch.nn.Softmax(1)])
def test_a_fit_to_a_head_that_release_1_took_at_its_word_is_refused(after):
    path, net, held = release_1("cosine")
    net[-1].__class__ = Cosine
    detector = op.load_detector(path, net.append(after), Holder).detector
    with pytest.raises(ValueError, match="misread the network's head"):
        detector.score(held.pixels)


def as_format_1(path):
    with safetensors.safe_open(path, "pt") as file:
        header = json.loads(file.metadata()["oodpaper"]) | {"format": 1}
    content = safetensors.torch.load(path.read_bytes())
    safetensors.torch.save_file(content, path, {"oodpaper": json.dumps(header)})


class WithLaterLinear(torch.nn.Sequential):
    def forward(self, x):
        self[1](logits := self[0](x))
        return logits


def test_misread_features_stop_only_the_detectors_that_read_them(tmp_path):
    model, images = tiny_model(WithLaterLinear(tiny_net(), torch.nn.Linear(3, 2))), noise_images(3)
    for name, detector in {"msp": op.MSP(), "pod": op.POD()}.items():
        detector.fit(model, labelled_images(30)).save(tmp_path / name)
        as_format_1(tmp_path / name)
    expected = op.MSP().fit(model).score(images)
    assert np.array_equal(op.load_detector(tmp_path / "msp", model).score(images), expected)
    with pytest.raises(ValueError, match="misread the network's features"):
        op.load_detector(tmp_path / "pod", model).score(images)


class WithConfidence(torch.nn.Sequential):
    def forward(self, x):
        return self[1](features := self[0](x)), self[2](features)


@pytest.mark.parametrize("kind", [WithFeatures, WithConfidence])
def test_a_fit_to_features_that_were_read_rightly_still_scores(tmp_path, kind):
    net, images = tiny_net(), noise_images(3)
    model = tiny_model(kind(net[:-1], net[-1], torch.nn.Linear(net[-1].in_features, 1)))
    (fitted := op.POD().fit(model, labelled_images(30))).save(tmp_path / "pod")
    as_format_1(tmp_path / "pod")
    loaded = op.load_detector(tmp_path / "pod", model)
    assert np.array_equal(loaded.score(images), fitted.score(images))


def test_a_misread_threshold_refuses_outputs_too(tmp_path):
    net, images = tiny_net(), noise_images(60)
    op.Energy().fit(tiny_model(net)).calibrate(images).save(tmp_path / "energy")
    as_format_1(tmp_path / "energy")
    model = tiny_model(WithFeatures(net[:-1], net[-1]))
    with pytest.raises(ValueError, match="misread the network's logits"):
        op.load_detector(tmp_path / "energy", model).is_ood(model.outputs(images))


def test_a_subclass_of_knn_gets_the_scales_that_format_1_lacks(tmp_path):
    class Mine(op.KNN):
        pass

    train = tiny_model().outputs(labelled_images(30))
    old = Mine().fit(train=train)
    expected, old.bank = old.score(train), old.bank * old.scales[:, None]
    del old.scales
    old.save(tmp_path / "mine")
    as_format_1(tmp_path / "mine")
    found = op.load_detector(tmp_path / "mine", None, Mine).score(train)
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_format_1_averages_a_layer_in_the_networks_precision(tmp_path):
    model, images = tiny_model(tiny_net().bfloat16(), layer="5"), noise_images(5)
    op.MSP().fit(model).save(tmp_path / "msp")
    as_format_1(tmp_path / "msp")
    found = op.load_detector(tmp_path / "msp", model).model.outputs(images).features
    np.testing.assert_array_equal(found, model.outputs(images).features.bfloat16().double())
