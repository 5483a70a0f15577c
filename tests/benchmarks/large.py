"""Fitting and searching at ImageNet's number of images. It needs 12 GB of memory, and Linux."""

import re
import time
import warnings
from pathlib import Path

import faiss
import numpy as np
import torch
import torch.nn.functional as F

import oodpaper as op
from oodpaper.study.beyond import single_detectors
from tests.benchmarks.measuring import Row

IMAGES, FEATURES, CLASSES, QUERIES = 1_280_000, 512, 1000, 2000


def memory(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def measured(work):
    """Its result, its seconds, and the bytes that it adds to the process at its peak."""
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before, start = memory("VmRSS"), time.perf_counter()
    result = work()
    return result, time.perf_counter() - start, memory("VmHWM") - before


def clustered(count, centres):
    """Features that are not negative and, as in a folder of classes, sorted by class."""
    labels, features = torch.arange(count) * CLASSES // count, torch.rand(count, centres.shape[1])
    for rows, classes in zip(features.split(4096), labels.split(4096), strict=True):
        rows.add_(centres[classes]).sub_(0.5).clamp_(min=0)
    return features, labels


def memory_row(work, added, held, name):
    cells = f"{(held + added) / 1e9:.1f} GB", f"{held / 1e9:.1f} GB"
    return Row(work, *cells, f"{1 + added / held:.2f}× {name}", "1.3×", added <= 0.3 * held)


def searching(bank, queries):
    ours, seconds, added = measured(
        lambda: op.KNN(50).fit(train=op.Outputs(bank)).score(op.Outputs(queries))
    )

    def with_faiss():
        index = faiss.IndexFlatL2(FEATURES)
        index.add(F.normalize(bank).numpy())
        return index.search(F.normalize(queries).numpy(), 50)[0][:, -1]

    faiss.omp_set_num_threads(torch.get_num_threads())
    theirs, faiss_seconds, _ = measured(with_faiss)
    np.testing.assert_allclose(ours**2, theirs, rtol=1e-4)
    work = f"KNN: {QUERIES:,} queries of {IMAGES:,} × {FEATURES}, beside faiss"
    yield Row.time_beside(work, seconds, faiss_seconds, 1)
    yield memory_row("Its peak memory, beside the float32 bank", added, bank.nbytes, "the bank")


def fit_each(features, labels, logits, weight):
    """The seconds and the added bytes of every detector that learns."""

    def fit(detector):
        with warnings.catch_warnings(action="ignore"):  # the features are made up
            detector.copy().fit(train=op.Outputs(features, logits, labels, (weight, None)))

    detectors = single_detectors() | {"combined": op.Combined()}
    learners = {name: d for name, d in detectors.items() if d.needs_training_data}
    return {name: measured(lambda d=d: fit(d))[1:] for name, d in learners.items()}


def fitting(features, labels, weight):
    logits = features @ weight.T
    part, whole = (
        fit_each(features[::step].contiguous(), labels[::step], logits[::step].contiguous(), weight)
        for step in (4, 1)
    )
    greediest = max(whole, key=lambda name: whole[name][1])
    work = f"Peak memory of the largest fit ({greediest}), beside the float32 features and logits"
    yield memory_row(work, whole[greediest][1], features.nbytes + logits.nbytes, "their size")
    seconds = [sum(cost for cost, _ in fits.values()) for fits in (whole, part)]
    work = f"Fitting {len(whole)} detectors to {IMAGES:,} images, beside a quarter as many"
    yield Row.time_beside(work, *seconds, 4.4)


def wide_fitting(images=20_000, width=2048):
    """Few images show the part of the memory that grows with the features, such as a covariance."""
    centres = torch.rand(CLASSES, width)
    features, labels = clustered(images, centres)
    fits = fit_each(features, labels, features @ (centres - 0.5).T, centres - 0.5)
    added = max(size for _, size in fits.values())
    work = f"Memory that the largest fit adds at {width:,} features, on {images:,} images"
    return Row(work, f"{added / 1e9:.1f} GB", "", "", "", None)


def measure():
    centres = torch.rand(CLASSES, FEATURES)
    features, labels = clustered(IMAGES, centres)
    yield from searching(features, clustered(QUERIES, centres)[0])
    yield from fitting(features, labels, centres - 0.5)
    yield wide_fitting()
