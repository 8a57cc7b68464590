"""Downloads, from stand-ins on this machine only."""

import http.server
import os
import shutil
import threading

import numpy as np
import pytest

from fl.data import cache
from fl.data.catalog import Facts
from tests.fl.importing.inputs import noise, write_hub_cifar
from tests.support import call, spawn


class BrokenProxy(http.server.BaseHTTPRequestHandler):
    """Refuses tunnels, and cuts plain downloads off. It passes nothing on."""

    def do_CONNECT(self):
        self.send_error(403)

    def do_GET(self):
        self.send_response(200)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        self.wfile.write(b"ffff\r\nthe start")

    def log_message(self, *args):
        pass


@pytest.fixture
def broken_proxy(monkeypatch):
    """Its address, to which all proxy variables point."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), BrokenProxy) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        for name in list(os.environ):
            if name.lower().endswith("_proxy") or name.startswith("HF_"):
                monkeypatch.delenv(name)
        for name in ("http_proxy", "https_proxy", "all_proxy"):
            monkeypatch.setenv(name, address)
        monkeypatch.setattr("urllib.request._opener", None)  # it remembers the proxies of its first use
        yield address
        server.shutdown()


def test_fetch_asks_the_hub_for_the_pinned_files_and_decodes_them(tmp_path, monkeypatch, small, empty_cache):
    small("cifar10", Facts((3, 32, 32), 10, 10))
    write_hub_cifar(tmp_path / "hub")
    asked = []

    def download(repository, file, *, repo_type, revision, local_dir):
        asked.append((repository, repo_type, revision[:7]))
        (local_dir / file).parent.mkdir(exist_ok=True)
        shutil.copy(tmp_path / "hub" / file, local_dir / file)

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    assert call("data", "fetch", "CIFAR10").returncode == 0
    data = cache.load("cifar10")
    assert asked == [("uoft-cs/cifar10", "dataset", "0b27149")] * 2
    np.testing.assert_array_equal(data.train.samples, noise(10, 32, 32, 3))
    assert data.description.modality.mean == (0.4914, 0.4822, 0.4465)
    assert [path.name for path in empty_cache.iterdir()] == ["datasets"]


@pytest.mark.parametrize(
    ("name", "path"), [("emnist", "gzip.zip"), ("cifar100", "cifar-100-python.tar.gz"), ("fashion-mnist", "FOLDER")]
)
def test_a_refused_or_cut_off_download_names_the_import_to_use(broken_proxy, empty_cache, name, path):
    done = call("data", "fetch", name)
    assert (done.returncode, list(empty_cache.iterdir())) == (2, [])
    assert done.stderr.count("error: could not download") == 1
    assert f"`fedmast data import {name} {path}`" in done.stderr


def test_the_hub_behind_a_failing_proxy_gives_one_message(broken_proxy, empty_cache, tmp_path):
    done = spawn("data", "fetch", "femnist", env={"HF_HOME": str(tmp_path), "HF_ENDPOINT": "https://hub.invalid"})
    cause, remedy, address = done.stderr.strip().splitlines()
    assert (done.returncode, list(empty_cache.iterdir())) == (2, [])
    assert cause.startswith("error: could not download femnist")
    assert "`fedmast data import femnist train-00000-of-00001.parquet`" in remedy
    assert address.endswith("data/train-00000-of-00001.parquet")
