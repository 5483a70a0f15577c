import pytest
import torch

from tests.fake_gpu import machine  # noqa: F401


@pytest.fixture(autouse=True, scope="session")
def away_from_the_users_files(tmp_path_factory):
    """No test downloads a dataset, touches the user's runs or takes a GPU unasked."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OODPAPER_DATA", str(tmp_path_factory.mktemp("data")))
        patch.setenv("OODPAPER_RUNS", str(tmp_path_factory.mktemp("runs")))
        patch.setenv("OODPAPER_OFFLINE", "1")
        patch.setenv("OODPAPER_DEVICE", "cpu")
        patch.delenv("OODPAPER_FLOAT32", raising=False)
        patch.delenv("OODPAPER_WORKERS", raising=False)
        yield


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA GPU")


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(items):
    for item in items:
        if {"page", "book", "browser", "site", "executed", "run_download"} & {*item.fixturenames}:
            item.add_marker("book")
