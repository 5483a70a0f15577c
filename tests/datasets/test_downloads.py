"""Downloads from a loopback server, and the readers of the official formats."""

import hashlib
import io
import pickle
import subprocess
import sys
import tarfile
import threading
import zipfile
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.io
import torchvision.datasets as tv
from PIL import Image

from oodpaper.cli.main import main
from oodpaper.datasets import archives, catalogue, downloads
from oodpaper.datasets.catalogue import SOURCES, obtain
from oodpaper.datasets.downloads import RemoteFile, UnavailableError
from tests.book.test_own_detector import tutorial_images

PIXELS = np.random.default_rng(0).integers(256, size=(4, 32, 32, 3), dtype=np.uint8)


def md5(content):
    return hashlib.md5(content).hexdigest()


def tar_of(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as tar:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            tar.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()


def jpeg(image):
    buffer = io.BytesIO()
    Image.fromarray(image).save(buffer, "JPEG")
    return buffer.getvalue()


def decoded(content):
    return np.asarray(Image.open(io.BytesIO(content)).resize((32, 32), Image.Resampling.BILINEAR))


JPEGS = [jpeg(image) for image in PIXELS]
LSUN = tar_of(
    {f"LSUN_resize/LSUN_resize/{i}.jpg": JPEGS[i] for i in (2, 0, 3, 1)}
    | {"LSUN_resize/LSUN_resize/._0.jpg": b"a Mac's metadata"}
)


@pytest.fixture(params=[False, True], ids=["pooch", "gdown"])
def server(request, monkeypatch):
    """Stands in for LSUN's host. Set `.body` to what it should send."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests += 1
            if server.requests <= server.stalls:
                self.rfile.read()  # until the client hangs up
                return
            self.send_response(200)
            self.send_header("Content-Length", str(server.promised or len(server.body)))
            self.end_headers()
            self.wfile.write(server.body)

        def log_message(self, *arguments):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.body, server.promised, server.requests, server.stalls = LSUN, None, 0, 0
    monkeypatch.setattr("pooch.core.time", SimpleNamespace(sleep=lambda seconds: None))
    url = f"http://127.0.0.1:{server.server_port}/LSUN_resize.tar.gz"
    file = RemoteFile("LSUN_resize.tar.gz", url, md5(LSUN), google_drive=request.param)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setitem(SOURCES, ("lsun", "test"), replace(SOURCES["lsun", "test"], files=(file,)))
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def test_a_download_becomes_an_npz_file_once(server, tmp_path):
    for _ in range(2):
        split = obtain(tmp_path, "lsun", "test")
    np.testing.assert_array_equal(split.images, [decoded(content) for content in JPEGS])
    np.testing.assert_array_equal(np.load(tmp_path / "lsun-test.npz")["images"], split.images)
    assert server.requests == 1


@pytest.mark.parametrize(
    ("body", "promised"),
    [(b"<html>Quota exceeded</html>", None), (LSUN[:200], len(LSUN))],
    ids=["an error page with status 200", "a cut-off body"],
)
def test_a_bad_download_is_not_kept(server, tmp_path, body, promised):
    server.body, server.promised = body, promised
    with pytest.raises(UnavailableError, match=f"Save http.* as {tmp_path}/LSUN_resize.tar.gz"):
        obtain(tmp_path, "lsun", "test")
    assert [path for path in tmp_path.iterdir() if path.suffix != ".lock"] == []
    assert server.requests == 3


def test_a_silent_server_is_left_and_asked_again(server, tmp_path, monkeypatch):
    monkeypatch.setattr(downloads, "TIMEOUT", 1.0)
    server.stalls = 1
    assert len(obtain(tmp_path, "lsun", "test")) == 4
    assert server.requests == 2


def test_a_command_and_its_children_give_up_once(server, tmp_path, monkeypatch):
    server.body = b"<html>Quota exceeded</html>"
    (file,) = SOURCES["lsun", "test"].files
    child = (
        f"from oodpaper.datasets.downloads import *; {file!r}.fetch(Path({str(tmp_path)!r}), True)"
    )

    def command(options):
        for _ in range(2):
            with pytest.raises(UnavailableError, match="does not match"):
                obtain(tmp_path, "lsun", "test")
        if not file.google_drive:  # once is enough, as importing torch is slow
            said = subprocess.run([sys.executable, "-c", child], capture_output=True, text=True)
            assert "does not match" in said.stderr

    monkeypatch.setattr("oodpaper.cli.study.data", command)
    assert main(["data"]) == 0
    assert server.requests == 3
    server.body = LSUN
    assert len(obtain(tmp_path, "lsun", "test")) == 4


def test_an_archive_placed_by_hand_is_checked_and_used(server, tmp_path):
    archive = tmp_path / "LSUN_resize.tar.gz"
    archive.write_bytes(LSUN[:-1])
    with pytest.raises(UnavailableError, match=f"has MD5 {md5(LSUN[:-1])}"):
        obtain(tmp_path, "lsun", "test")
    assert archive.exists()
    archive.write_bytes(LSUN)
    assert len(obtain(tmp_path, "lsun", "test", download=False)) == 4
    assert server.requests == 0


def test_addresses_and_checksums_are_torchvisions():
    def ours(name, split):
        return [(file.url, file.checksum) for file in SOURCES[name, split].files]

    for name, peer in {"cifar10": tv.CIFAR10, "cifar100": tv.CIFAR100, "stl10": tv.STL10}.items():
        assert ours(name, "test") == [(peer.url, peer.tgz_md5)]
    for split in ("train", "test"):
        assert ours("svhn", split) == [tuple(tv.SVHN.split_list[split][::2])]
    drive = {(f"https://drive.google.com/uc?id={i}", md5) for i, md5, _ in tv.CelebA.file_list}
    assert set(ours("celeba", "test")) <= drive


def test_cifar_is_read_in_its_own_order(tmp_path, monkeypatch):
    batch = pickle.dumps(
        {"data": PIXELS.transpose(0, 3, 1, 2).reshape(4, -1), "labels": [3, 1, 2, 0]}
    )
    meta = pickle.dumps({"label_names": list("abcd")})
    monkeypatch.setattr(tv.CIFAR10, "train_list", [])
    monkeypatch.setattr(tv.CIFAR10, "test_list", [["test_batch", md5(batch)]])
    monkeypatch.setitem(tv.CIFAR10.meta, "md5", md5(meta))
    files = {"cifar-10-batches-py/test_batch": batch, "cifar-10-batches-py/batches.meta": meta}
    (tmp_path / "cifar.tar.gz").write_bytes(tar_of(files))
    split = SOURCES["cifar10", "test"].build(tmp_path / "cifar.tar.gz")
    np.testing.assert_array_equal(split.images, PIXELS)
    assert split.labels.tolist() == [3, 1, 2, 0]


def test_svhn_calls_its_tenth_class_zero(tmp_path, monkeypatch):
    path = tmp_path / "test_32x32.mat"
    scipy.io.savemat(path, {"X": PIXELS.transpose(1, 2, 3, 0), "y": [[10], [1], [9], [2]]})
    monkeypatch.setitem(tv.SVHN.split_list, "test", ["", path.name, md5(path.read_bytes())])
    split = SOURCES["svhn", "test"].build(path)
    np.testing.assert_array_equal(split.images, PIXELS)
    assert split.labels.tolist() == [0, 1, 9, 2]


def test_stl10_matches_torchvisions_reader(tmp_path, monkeypatch):
    pixels = np.random.default_rng(0).bytes(2 * 3 * 96 * 96)
    files = {"stl10_binary/test_X.bin": pixels, "stl10_binary/test_y.bin": bytes([10, 1])}
    (tmp_path / "stl10.tar.gz").write_bytes(tar_of(files))
    tv.utils.extract_archive(tmp_path / "stl10.tar.gz")
    monkeypatch.setattr(tv.STL10, "_check_integrity", lambda self: True)
    peer = list(tv.STL10(tmp_path, "test"))
    images, labels = archives.read_stl10(tmp_path / "stl10.tar.gz")
    resized = [image.resize((32, 32), Image.Resampling.BILINEAR) for image, _ in peer]
    np.testing.assert_array_equal(images, np.stack(resized))
    assert labels.tolist() == [label for _, label in peer] == [9, 0]


def test_celeba_keeps_the_test_partition_uncropped(tmp_path):
    photos = [jpeg(np.resize(image, (218, 178, 3))) for image in PIXELS]
    with zipfile.ZipFile(tmp_path / "photos.zip", "w") as archive:
        for index, photo in enumerate(photos):
            archive.writestr(f"img_align_celeba/{index}.jpg", photo)
    (tmp_path / "parts.txt").write_bytes(b"0.jpg 0\r\n1.jpg 2\r\n2.jpg 1\r\n3.jpg 2\r\n")
    images, _ = archives.read_celeba(tmp_path / "photos.zip", tmp_path / "parts.txt")
    np.testing.assert_array_equal(images, [decoded(photos[1]), decoded(photos[3])])


@pytest.mark.parametrize("name", ["digits04", "digits59", "temple", "flower"])
def test_the_demo_sets_need_no_download_and_share_no_image(tmp_path, name):
    promised = [catalogue.image_count(tmp_path, name, split) for split in ("train", "test")]
    train, test = (obtain(tmp_path, name, split, download=False) for split in ("train", "test"))
    assert [len(train), len(test)] == promised
    assert not {image.tobytes() for image in train.images} & {i.tobytes() for i in test.images}


def test_the_commands_of_make_all_give_up_once(server, tmp_path, monkeypatch):
    server.body = b"<html>Quota exceeded</html>"
    (notes := tmp_path / "notes").mkdir()
    monkeypatch.setenv("_OODPAPER_FAILED_DOWNLOADS", str(notes))  # as the Makefile does
    monkeypatch.setattr("oodpaper.cli.study.data", lambda _: obtain(tmp_path, "lsun", "test"))
    assert main(["data"]) == main(["data"]) == 1
    assert server.requests == 3


@pytest.mark.parametrize("server", [False], indirect=True)
@pytest.mark.parametrize("hangs_up", [False, True])
def test_the_tutorial_leaves_a_silent_server(server, hangs_up, monkeypatch):
    server.stalls = 1
    if hangs_up:
        server.RequestHandlerClass.do_GET = lambda _: None
    monkeypatch.delenv("OODPAPER_OFFLINE")
    monkeypatch.setattr(downloads, "TIMEOUT", 0.1)
    address = f"http://127.0.0.1:{server.server_port}/"
    monkeypatch.setattr("torchvision.datasets.MNIST.mirrors", [address])
    with pytest.raises(UnavailableError, match="MNIST was not downloaded"):
        tutorial_images("mnist")
