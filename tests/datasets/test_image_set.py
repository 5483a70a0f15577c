import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch.utils.data import (
    BatchSampler,
    DataLoader,
    IterableDataset,
    Sampler,
    SubsetRandomSampler,
    TensorDataset,
    WeightedRandomSampler,
)
from torchvision import transforms
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

import oodpaper as op
from oodpaper.datasets.image_set import ImageSet
from oodpaper.datasets.pixels import ImageFormat
from tests.tiny_classifier import as_pixels, labelled_images, noise_images, tiny_model

IMAGES, LABELS = labelled_images(11)
IMAGES, LABELS = IMAGES[LABELS.argsort()], np.sort(LABELS)  # the order of class folders
PIXELS = as_pixels(IMAGES)
DATASET = TensorDataset(PIXELS, torch.tensor(LABELS))


class Stream(IterableDataset):
    def __iter__(self):
        return zip(PIXELS, LABELS, strict=True)


def as_folder(folder):
    for index, (image, label) in enumerate(zip(IMAGES, LABELS, strict=True)):
        (folder / f"class {label}").mkdir(exist_ok=True)
        Image.fromarray(image).save(folder / f"class {label}" / f"{index:02}.png")
    return folder


CONTAINERS = {
    "array": lambda _: (IMAGES, LABELS),
    "reversed array": lambda _: (IMAGES[::-1].copy()[::-1], list(LABELS)),
    "tensor": lambda _: (PIXELS, torch.tensor(LABELS)),
    "float64 array": lambda _: (PIXELS.double().numpy(), LABELS[:, None]),
    "uint8 channels first": lambda _: (IMAGES.transpose(0, 3, 1, 2), LABELS),
    "float channels last": lambda _: (PIXELS.permute(0, 2, 3, 1).numpy(), LABELS),
    "ToImage": lambda folder: ImageFolder(as_folder(folder), v2.ToImage()),
    "ToImage loader": lambda folder: DataLoader(ImageFolder(as_folder(folder), v2.ToImage()), 5),
    "dataset": lambda _: DATASET,
    "loader": lambda _: DataLoader(DATASET, batch_size=5),
    "loader of one": lambda _: DataLoader(DATASET),
    "stream": lambda _: Stream(),
    "generator": lambda _: iter(Stream()),
    "pictures": lambda _: ([Image.fromarray(image) for image in IMAGES], LABELS),
    "dicts": lambda _: [{"image": i, "label": c} for i, c in zip(IMAGES, LABELS, strict=True)],
    "folder": as_folder,
    "folder name": lambda folder: f"{as_folder(folder)}/",
    "paths": lambda folder: (sorted(as_folder(folder).glob("*/*")), LABELS),
    "array of paths": lambda folder: (np.array(sorted(as_folder(folder).glob("*/*")), str), LABELS),
    "reordered column": lambda folder: (
        pd.Series(map(str, sorted(as_folder(folder).glob("*/*"))), index=range(11)[::-1]),
        pd.Series(LABELS, index=range(11)[::-1]),
    ),
    "list of batches": lambda _: (list(PIXELS.split(5)), LABELS),
    "ImageFolder": lambda folder: ImageFolder(as_folder(folder), transforms.ToTensor()),
}


@pytest.mark.parametrize("container", CONTAINERS.values(), ids=CONTAINERS)
def test_every_container_gives_the_same_pixels_and_labels(container, tmp_path):
    source = ImageSet(container(tmp_path), "train", ImageFormat())
    batches = list(source.batches(4))
    assert max(map(len, batches)) == 4
    assert torch.equal(torch.cat(batches).float(), PIXELS)
    assert source.labels().tolist() == LABELS.tolist()


@pytest.mark.parametrize("channels", [1, 3])
def test_bytes_are_resized_alike_in_either_layout(channels):
    usual, form = noise_images(2, side=20)[:, :15, :, :channels], ImageFormat(8, channels=channels)
    first, last = (
        next(ImageSet(images, "images", form).batches(2))
        for images in (usual.transpose(0, 3, 1, 2), usual)
    )
    assert torch.equal(first, last)


def test_where_both_layouts_fit_the_usual_one_is_meant():
    images = noise_images(2, side=3)
    assert torch.equal(next(ImageSet(images, "x", ImageFormat()).batches(2)), as_pixels(images))


@pytest.mark.parametrize(
    "settings", [{"size": 100_000}, {"size": (9000, 9000)}, {"size": 224, "crop": 1e-300}]
)
def test_a_size_past_the_limit_is_refused_from_the_number(settings):
    with pytest.raises(ValueError, match="past the limit of 4096 x 4096 px"):
        tiny_model(**settings)


def test_images_are_read_as_their_batch_is_due():
    stream = iter(noise_images(100))
    next(ImageSet(stream, "images", ImageFormat()).batches(4))
    assert len(list(stream)) >= 95


@pytest.mark.parametrize(
    "images, message",
    [
        (PIXELS * 255, r"images\[0\] has pixels from .* Divide 0-255 values by 255"),
        (PIXELS * 2 - 1, r"leave normalising to Classifier"),
        (IMAGES[..., 0][:, None], "seems to take 3 channels; set its `channels`"),
        (IMAGES.astype(np.int64), "int64"),
        (IMAGES[0], r"One image needs image\[None\]"),
        (IMAGES[..., :1], "mean has 3 values, but the images' channel count is 1"),
        ((IMAGES, LABELS[1:]), "11 images but 10 labels"),
        (iter([]), "images is empty"),
        ([{"photo": IMAGES[0]}], "holds a dict where an image should be"),
        (None, "got NoneType"),
        (pd.DataFrame({"path": ["a.png"]}), "got DataFrame"),
        ([Image.new("RGB", (6, 6)), Image.new("F", (6, 6))], r"images\[1\] cannot be read"),
    ],
)
def test_wrong_images_are_refused(images, message):
    with pytest.raises((ValueError, TypeError), match=message):
        op.MSP().fit(tiny_model()).score(images)


class Reshuffled(Sampler):
    def __iter__(self):
        return iter(torch.randperm(len(PIXELS)).tolist())


@pytest.mark.parametrize(
    "options",
    [
        {"shuffle": True, "batch_size": 4},
        {"drop_last": True, "batch_size": len(PIXELS) - 1},
        {"sampler": WeightedRandomSampler([1.0] * len(PIXELS), 3)},
        {"sampler": Reshuffled(), "batch_size": None},
        {"batch_sampler": BatchSampler(Reshuffled(), 4, drop_last=True)},
    ],
)
def test_a_loader_that_reorders_or_loses_images_is_read_in_its_datasets_order(options):
    expected = tiny_model().outputs((PIXELS, LABELS))
    for images in (DataLoader(DATASET, **options), (DataLoader(PIXELS, **options), LABELS)):
        found = tiny_model().outputs(images)
        torch.testing.assert_close(found.logits, expected.logits, rtol=0, atol=1e-5)
        assert found.labels.equal(expected.labels)


def test_a_loader_that_draws_from_a_subset_keeps_to_it():
    loader = DataLoader(DATASET, 2, sampler=SubsetRandomSampler([4, 1, 2]))
    assert torch.cat(list(ImageSet(loader, "", ImageFormat()).batches(9))).equal(PIXELS[[4, 1, 2]])


def test_a_subclass_of_tensor_is_read_as_a_plain_one():
    class Tagged(torch.Tensor):
        pass

    assert type(tiny_model().outputs(PIXELS.as_subclass(Tagged)).features) is torch.Tensor
    assert type(op.Outputs(torch.ones(2, 2).as_subclass(Tagged)).features) is torch.Tensor


def test_a_camera_sized_image_needs_a_size():
    photo = np.zeros((1, 4200, 4200, 3), np.uint8)
    assert op.MSP().fit(tiny_model(size=8)).score(photo).shape == (1,)
    with pytest.raises(ValueError, match="4200 x 4200 px; set the model's `size`"):
        op.MSP().fit(tiny_model()).score(photo)


@pytest.mark.parametrize("shape", [(50, 77), (77, 50), (20, 20)])
@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
def test_resizing_matches_torchvision_on_pictures(shape, interpolation):
    picture = Image.fromarray(noise_images(1, side=77)[0, : shape[0], : shape[1]])
    resized = transforms.Resize(32, transforms.InterpolationMode(interpolation))(picture)
    expected = transforms.ToTensor()(transforms.CenterCrop(28)(resized))
    (found,) = ImageSet(picture, "images", ImageFormat(28, 0.875, interpolation)).batches(1)
    torch.testing.assert_close(found[0], expected, rtol=0, atol=2.01 / 255)


def test_a_good_file_is_not_blamed_for_the_models_channel_count(tmp_path):
    with pytest.raises(ValueError, match="seems to take 6; set its `channels`"):
        op.MSP().fit(tiny_model(channels=6)).score(as_folder(tmp_path))
