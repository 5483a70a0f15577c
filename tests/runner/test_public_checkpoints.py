"""Public checkpoints: a small one from a loopback server, and the real ones where they are."""

import argparse
import hashlib
import io
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import roc_auc_score

import oodpaper as op
from oodpaper.datasets.downloads import UnavailableError
from oodpaper.datasets.splits import load_split, split_path
from oodpaper.networks.network import fold_batch_norms
from oodpaper.networks.public_architectures import CifarResNet
from oodpaper.runner.public_checkpoints import CHECKPOINTS
from oodpaper.study import PROFILES, Committed, Experiment
from oodpaper.study.export import export
from oodpaper.study.study import FailedRunsError
from oodpaper.system.folders import default_data_folder
from tests.tiny_study import ROOT, TINY, small_network, tiny_study

USERS_DATA = default_data_folder()  # read before the fixtures point it elsewhere
PAIR = [("digits04", "flower")]
CLASSIFIER = TINY.classifier("digits04", "low", seed=0)


def their_network():
    network = small_network(CifarResNet(8), classes=5)
    network(torch.randn(8, 3, 8, 8) + 1)  # moves the running statistics off their initial values
    return network.eval()


def saved(network, **further):
    """As such files are: under other names, and from before BatchNorm counted its steps."""
    tensors = [t for name, t in network.state_dict().items() if "num_batches" not in name]
    buffer = io.BytesIO()
    torch.save({"state_dict": {f"module.{i}": t for i, t in enumerate(tensors)}} | further, buffer)
    return buffer.getvalue()


@pytest.fixture
def server(monkeypatch):
    """Sends `.body`. Its `.profile` lists a checkpoint with the checksum of the first body."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests += 1
            self.send_response(200)
            self.send_header("Content-Length", str(len(server.body)))
            self.end_headers()
            self.wfile.write(server.body)

        def log_message(self, *arguments):
            pass

    server = HTTPServer(("127.0.0.1", 0), Handler)
    server.body, server.requests = saved(their_network()), 0
    server.checkpoint = replace(
        CHECKPOINTS[0],
        architecture=CifarResNet(8),
        dataset="digits04",
        sha256=hashlib.sha256(server.body).hexdigest(),
        file_name="tiny.th",
        url=f"http://127.0.0.1:{server.server_port}/tiny.th",
    )
    server.profile = replace(TINY, checkpoints=(server.checkpoint,))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def study_of(profile, folder, download=True):
    return tiny_study(folder / "runs", profile, data=folder / "data", download=download)


def experiment(networks):
    return Experiment(networks, {"max_logit": op.MaxLogit()}, PAIR)


def test_a_checkpoint_is_downloaded_once_scored_as_it_is_and_credited(server, tmp_path):
    study, checkpoint = study_of(server.profile, tmp_path), server.checkpoint
    (recipe,) = server.profile.public_networks()
    (planned,) = study.plan(experiment([recipe]).measurements()).left
    assert (planned.work.trained, planned.work.passes, server.requests) == (0, 601 + 300 + 338, 0)

    (row,) = study.rows(experiment([recipe])).itertuples()
    images = [study.run_of(recipe).images(name).images for name in PAIR[0]]
    inputs = (np.concatenate(images) / 255 - checkpoint.mean) / checkpoint.std
    logits = their_network().double()(torch.tensor(inputs).permute(0, 3, 1, 2)).detach()
    expected = roc_auc_score(np.arange(len(inputs)) < 300, logits.amax(dim=1))
    assert row.auroc == pytest.approx(100 * expected, abs=0.02)
    assert (row.network, row.regime, row.seed) == ("ResNet-8", "full", 0)
    assert study.record(recipe)["checkpoint"] == {
        "url": checkpoint.url,
        "sha256": hashlib.sha256(server.body).hexdigest(),
        "credit": checkpoint.credit,
        "licence": "BSD-2-Clause",
    }

    (study.data / "tiny.th").unlink()  # the run has its own copy of the weights
    study_of(server.profile, tmp_path).rows(Experiment([recipe], {"knn": op.KNN()}, PAIR))
    assert server.requests == 1


@pytest.mark.parametrize("download", [True, False], ids=["a wrong checksum", "offline"])
def test_a_checkpoint_that_cannot_be_had_costs_only_its_rows(server, tmp_path, capsys, download):
    server.body = b"<html>Rate limit exceeded</html>"
    study, public = study_of(server.profile, tmp_path, download), server.profile.public_networks()
    both = experiment([*public, CLASSIFIER])
    assert list(study.rows(both)["recipe"]) == [CLASSIFIER.key]
    export(study, study.prepare(both.measurements()), Committed(server.profile, tmp_path))
    assert list(Committed(server.profile, tmp_path).rows(both)["recipe"]) == [CLASSIFIER.key]
    with pytest.raises(UnavailableError, match="none of the networks"):
        study.rows(experiment(public))

    said = capsys.readouterr().err
    assert said.count("ResNet-8 on digits04 is not run") == 1
    assert f"as {study.data / 'tiny.th'} (SHA-256 {server.checkpoint.sha256})" in said
    assert server.requests == 3 * download and not (study.data / "tiny.th").exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda: saved(their_network(), options=argparse.Namespace()), "Weights only load failed"),
        (lambda: saved(small_network(CifarResNet(14), 5)), "does not hold a ResNet-8 with 5"),
    ],
    ids=["an object that is no tensor", "another architecture"],
)
def test_a_file_that_is_not_the_networks_weights_is_refused(server, tmp_path, content, message):
    server.body = content()
    checkpoint = replace(server.checkpoint, sha256=hashlib.sha256(server.body).hexdigest())
    profile = replace(TINY, checkpoints=(checkpoint,))
    with pytest.raises(FailedRunsError, match=message):
        study_of(profile, tmp_path).rows(experiment(profile.public_networks()))


def test_a_checkpoint_is_refused_for_another_id_set(server, tmp_path):
    recipe = replace(*server.profile.public_networks(), dataset="digits59")  # also of 5 classes
    with pytest.raises(FailedRunsError, match="was trained on digits04"):
        study_of(TINY, tmp_path).rows(
            Experiment([recipe], {"msp": op.MSP()}, [("digits59", "flower")])
        )


def test_profiles_list_the_checkpoints_of_their_id_sets():
    names = [f"ResNet-{depth}" for depth in (20, 32, 44, 56)] + ["DenseNet-100"] * 2
    assert [recipe.network.name for recipe in PROFILES["deep"].public_networks()] == names
    assert PROFILES["paper"].public_networks() == PROFILES["deep"].public_networks()
    assert PROFILES["cpu"].public_networks() == PROFILES["demo"].public_networks() == []
    (recipe,) = PROFILES["deep"].adjusted(datasets=["cifar100"], seeds=[4, 5]).public_networks()
    assert (recipe.dataset, recipe.seed, recipe.regime) == ("cifar100", 0, "full")


def test_the_weights_decide_a_key_and_their_address_does_not():
    recipe = PROFILES["deep"].public_networks()[0]
    assert replace(recipe, network=replace(recipe.network, url="", credit="")).key == recipe.key
    assert replace(recipe, network=replace(recipe.network, sha256="0")).key != recipe.key


@pytest.mark.slow
@pytest.mark.parametrize("checkpoint", CHECKPOINTS, ids=lambda c: f"{c.name}-{c.dataset}")
def test_each_checkpoint_reaches_its_published_accuracy(checkpoint):
    images = split_path(USERS_DATA, checkpoint.dataset, "test")
    if not (images.exists() and (USERS_DATA / checkpoint.file_name).exists()):
        pytest.skip(f"needs {images.name} and {checkpoint.file_name} in {USERS_DATA}")
    test = load_split(images)
    network = checkpoint.load(checkpoint.file.fetch(USERS_DATA, False), test.labels.max() + 1)
    model = op.Classifier(fold_batch_norms(network), checkpoint.mean, checkpoint.std, batch_size=32)
    accuracy = 100 * np.mean(model.outputs(test.images).logits.argmax(dim=1).numpy() == test.labels)
    print(f"{checkpoint.name} on {checkpoint.dataset}: {accuracy:.2f}%")
    if isinstance(checkpoint.architecture, CifarResNet):
        published = pd.read_csv(ROOT / "oodpaper/report/published/public.csv", index_col="network")
        assert accuracy == pytest.approx(published.loc[checkpoint.name, "accuracy"], abs=0.05)
    else:  # Liang et al. (2018, Table 1) trained this architecture for three times as long
        theirs = 100 - {"cifar10": 4.81, "cifar100": 22.37}[checkpoint.dataset]
        assert theirs - 3 < accuracy < theirs
