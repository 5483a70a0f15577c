"""The training loop, against a textbook loop built from torch's and torchvision's own parts."""

import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torchvision.transforms.v2 import functional as transforms

from oodpaper.networks.resnets import WideResNet
from oodpaper.training.augmentation import flip_and_crop
from oodpaper.training.finetuning import PairClassification, attach_pair_head, draw_pairs
from oodpaper.training.loop import (
    Classification,
    DivergedError,
    Schedule,
    make_optimiser,
    train_epochs,
)
from tests.tiny_study import noise_training_set, small_network


def train(network, task, schedule, seed=0, **options):
    optimiser = make_optimiser(network, schedule)
    return list(train_epochs(network, optimiser, task, schedule, seed, **options))


def test_it_is_nesterov_sgd_with_a_cosine_per_step_and_partial_batches():
    data, network = noise_training_set(22, augment=False), small_network()
    textbook = copy.deepcopy(network)
    train(network, Classification(data), Schedule(epochs=3, batch_size=8), seed=5)

    sgd = torch.optim.SGD(textbook.parameters(), 0.1, 0.9, weight_decay=5e-4, nesterov=True)
    cosine = torch.optim.lr_scheduler.CosineAnnealingLR(sgd, T_max=3 * 3, eta_min=1e-6)
    pixels = transforms.normalize(data.images.permute(0, 3, 1, 2) / 255, [0.5] * 3, [0.25] * 3)
    for epoch in range(3):
        for index in np.split(np.random.default_rng([5, epoch]).permutation(22), [8, 16]):
            sgd.zero_grad()
            F.cross_entropy(textbook(pixels[index]), torch.tensor(data.labels[index])).backward()
            sgd.step()
            cosine.step()
    torch.testing.assert_close(network.state_dict(), textbook.state_dict(), atol=1e-4, rtol=1e-3)


def test_augmentation_gives_each_of_torchvisions_flips_and_crops_evenly():
    image = torch.randint(1, 256, (3, 32, 32), generator=torch.manual_seed(0), dtype=torch.uint8)
    possible = {
        transforms.crop(transforms.pad(side, [4]), top, left, 32, 32).numpy().tobytes(): 0
        for side in (image, transforms.horizontal_flip(image))
        for top in range(9)
        for left in range(9)
    }
    copies = image.permute(1, 2, 0).expand(162 * 50, -1, -1, -1)
    for result in flip_and_crop(copies, np.random.default_rng(0)):
        possible[result.permute(2, 0, 1).numpy().tobytes()] += 1
    assert len(possible) == 162
    assert min(possible.values()) > 20 and max(possible.values()) < 80  # 50 +- 4 sd


def test_the_seed_alone_decides_the_weights_and_the_callers_generator_is_kept():
    def weights(seed, global_seed):
        network = small_network(WideResNet(10, 1, dropout=0.5))
        before = torch.manual_seed(global_seed).get_state()
        train(network, Classification(noise_training_set()), Schedule(2, 8), seed)
        assert torch.equal(torch.get_rng_state(), before)
        return network.head.weight

    assert torch.equal(weights(0, global_seed=1), weights(0, global_seed=2))
    assert not torch.equal(weights(0, global_seed=1), weights(1, global_seed=1))


def test_bfloat16_follows_float32_and_keeps_float32_weights():
    task, schedule = Classification(noise_training_set(augment=False)), Schedule(4, 8, lr=0.02)
    exact, network = train(small_network(), task, schedule), small_network()
    rounded = train(network, task, schedule, bfloat16=True)
    assert rounded != exact
    assert rounded == pytest.approx(exact, abs=0.03)
    assert {parameter.dtype for parameter in network.parameters()} == {torch.float32}


def test_divergence_is_reported():
    with pytest.raises(DivergedError, match="the loss is nan"):
        train(small_network(), Classification(noise_training_set()), Schedule(5, 8, lr=1e20))


def test_pairs_follow_algorithm_5():
    labels = np.random.default_rng(0).permutation([4] * 2 + [7] * 10 + [9] * 200)
    first, second = draw_pairs(labels, 12_000, np.random.default_rng(0))
    assert (first != second).all()
    assert (labels[first] == labels[second]).tolist() == [j % 2 == 0 for j in range(1, 12_001)]
    for side in (first, second):  # classes are uniform, whatever their size
        assert np.unique(labels[side], return_counts=True)[1] == pytest.approx([4000] * 3, rel=0.05)
        assert len(set(side)) == len(labels)


def test_the_pair_loss_is_cross_entropy_on_equation_16():
    network, task = small_network().eval(), PairClassification(noise_training_set(), 6)
    attach_pair_head(network)
    batch = task.draw_epoch(np.random.default_rng(0))
    w, bias, total = network.head.weight[0], network.head.bias[0], 0
    for first, second, different in zip(*batch, strict=True):
        h_1, h_2 = network.features(task.data.normalise(torch.stack([first, second])))
        p = torch.sigmoid(sum(w[k] * (h_1[k] - h_2[k]) ** 2 for k in range(len(w))) + bias)
        total -= torch.log(p if different else 1 - p)
    assert batch[2].tolist() == [1, 0] * 3
    torch.testing.assert_close(task.loss(network, batch), total / 6)
