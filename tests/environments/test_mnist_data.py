import functools
import gzip
import hashlib
import http.server
import shutil
import threading

import numpy as np
import pytest

from bsuite_zoo import environments
from bsuite_zoo.environments import mnist_data
from bsuite_zoo.environments.tasks import Task

IMAGES, LABELS = "train-images-idx3-ubyte.gz", "train-labels-idx1-ubyte.gz"


@pytest.fixture
def folder(tmp_path, mnist_dir):
    return shutil.copytree(mnist_dir, tmp_path / "copy")


@pytest.fixture
def requests(folder, tmp_path, monkeypatch):
    """Serves `folder` on this machine as the mirror, and lists the requests that it gets."""
    seen = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *_):
            seen.append(self.path)

    server = http.server.HTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=folder))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    checksums = {
        name[:-3]: hashlib.sha256(gzip.decompress((folder / name).read_bytes())).hexdigest()
        for name in (IMAGES, LABELS)
    }
    monkeypatch.setattr(mnist_data, "_MIRROR", f"http://127.0.0.1:{server.server_port}/")
    monkeypatch.setattr(mnist_data, "_SHA256", checksums)
    monkeypatch.setattr("pooch.os_cache", lambda name: tmp_path / "cache")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("BSUITE_ZOO_MNIST_DIR")
    yield seen
    server.shutdown()
    server.server_close()


def rewrite(path, change):
    path.write_bytes(gzip.compress(change(gzip.decompress(path.read_bytes())), compresslevel=1))


def test_downloads_once_however_the_mirror_compresses(requests, folder, mnist_arrays):
    rewrite(folder / IMAGES, lambda content: content)
    for _ in range(2):
        np.testing.assert_array_equal(mnist_data.load(None, "unsigned")[0], mnist_arrays[0])
    assert requests == [f"/{IMAGES}", f"/{LABELS}"]


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: rewrite(path, lambda content: content[:-1] + b"?"), "wrong checksum"),
        (lambda path: path.write_bytes(path.read_bytes()[:100]), "damaged"),
        (lambda path: path.unlink(), "404"),
    ],
)
def test_a_bad_download_is_explained_and_not_kept(requests, folder, tmp_path, spoil, cause):
    spoil(folder / IMAGES)
    with pytest.raises(OSError, match=f"{cause}.*--mnist_dir"):
        mnist_data.load(None, "int8")
    assert list((tmp_path / "cache" / "mnist").iterdir()) == []


def test_a_changed_cache_is_refused(requests, tmp_path):
    mnist_data.load(None, "int8")
    rewrite(tmp_path / "cache" / "mnist" / IMAGES, lambda content: content[:-1] + b"?")
    with pytest.raises(ValueError, match=r"checksum.*Delete it"):
        mnist_data.load(None, "int8")


def test_a_folder_may_hold_uncompressed_files_and_other_data_gets_a_warning(folder, mnist_arrays):
    (folder / IMAGES[:-3]).write_bytes(gzip.decompress((folder / IMAGES).read_bytes()))
    (folder / IMAGES).unlink()
    with pytest.warns(UserWarning, match="scores will not be comparable"):
        np.testing.assert_array_equal(mnist_data.load(folder, "unsigned")[0], mnist_arrays[0])


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        (IMAGES, lambda content: content[:-784], "cut off"),
        (IMAGES, lambda content: content[:-1], "cut off"),
        (IMAGES, lambda content: b"", "cut off"),
        (LABELS, lambda content: content[:-1] + b"\x0a", "one digit for each"),
    ],
)
def test_a_damaged_file_is_named(folder, name, change, cause):
    rewrite(folder / name, change)
    with pytest.raises(ValueError, match=f"{name}.*{cause}"):
        mnist_data.load(folder, "int8")


@pytest.mark.parametrize(
    ("asked", "wrap"), [({"mnist_pixels": "int8"}, 256), ({"mnist_pixels": "unsigned"}, 0), ({}, 0)]
)
def test_both_backends_read_the_pixels_as_asked(asked, wrap, mnist_arrays):
    raw = mnist_arrays[0].astype(float)
    expected = np.where(raw > 127, raw - wrap, raw) / 255
    task = Task.create("mnist_scale/0", **asked)
    np.testing.assert_allclose(task.twin().start(7)[1], expected[7], atol=1e-6)
    seen = environments.load("mnist_scale/0", **asked).reset().observation
    assert np.abs(expected - seen).max(axis=(1, 2)).min() < 1e-6
