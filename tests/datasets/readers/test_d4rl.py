"""D4RL's names, cache and downloads, against a server on loopback."""

import hashlib
import http.server
import os
import threading
from pathlib import Path

import h5py
import pooch
import pytest

from tests.toys import follow_log
from tfrl import DatasetError, load_dataset
from tfrl.datasets.readers import d4rl

UNCHECKED, CHECKED = "maze2d-umaze-v1", "hopper-medium-v2"  # by a known checksum


@pytest.fixture
def content(tmp_path):
    with h5py.File(tmp_path / "served.hdf5", "w") as file:
        file.update(follow_log())
    return (tmp_path / "served.hdf5").read_bytes()


@pytest.fixture
def server(monkeypatch):
    """Answers with each (status, declared length, body) of `replies`, and then with the last."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            server.paths.append(self.path)
            status, length, body = server.replies[min(len(server.paths), len(server.replies)) - 1]
            self.send_response(status)
            self.send_header("Content-Length", str(length))
            self.end_headers()
            self.wfile.write(body)

    monkeypatch.setattr(pooch.core.time, "sleep", lambda seconds: None)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.paths, server.url = [], f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("TFRL_D4RL_URL", server.url)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def cached():
    return [path.name for path in Path(os.environ["D4RL_DATASET_DIR"]).iterdir()]


def test_a_download_is_retried_and_then_cached(server, content):
    size = len(content)
    server.replies = [(503, 0, b""), (200, size, content[:100]), (200, size, content)]
    for _ in range(2):
        assert load_dataset(UNCHECKED).task.reference_scores == (23.85, 161.86)
    assert server.paths == ["/maze2d/maze2d-umaze-sparse-v1.hdf5"] * 3
    assert cached() == ["maze2d-umaze-sparse-v1.hdf5"]


def test_downloads_are_encrypted():
    assert d4rl.BASE_URL.startswith("https://")


def test_a_mirror_may_be_flat(server, content, monkeypatch):
    server.replies = [(200, len(content), content)]
    monkeypatch.setenv("TFRL_D4RL_URL", server.url + "/all/{file}?download=1")
    load_dataset(UNCHECKED)
    assert server.paths == ["/all/maze2d-umaze-sparse-v1.hdf5?download=1"]


@pytest.mark.parametrize(
    ("name", "status", "cut", "cause"),
    [
        (UNCHECKED, 403, 0, "403"),
        (UNCHECKED, 200, 2_000, "not a whole"),
        (CHECKED, 200, None, "SHA"),
    ],
)
def test_a_broken_download_never_stays(server, content, name, status, cut, cause):
    server.replies = [(status, len(content[:cut]), content[:cut])]
    place = Path(os.environ["D4RL_DATASET_DIR"], Path(d4rl.CATALOGUE[name].path).name)
    with pytest.raises(DatasetError, match=f"{cause}.*\nPut that file at {place}"):
        load_dataset(name)
    assert not cached()


def test_a_matching_checksum_passes(server, content, monkeypatch):
    known = {"hopper_medium-v2.hdf5": hashlib.sha256(content).hexdigest()}
    monkeypatch.setattr(pooch.Pooch, "load_registry", lambda self, _: self.registry.update(known))
    server.replies = [(200, len(content), content)]
    assert load_dataset(CHECKED).task.env_name == "Hopper-v4"


@pytest.mark.parametrize(("umask", "mode"), [(0o022, 0o644), (0o007, 0o660)])
def test_a_download_has_the_mode_of_any_new_file(server, content, umask, mode):
    server.replies = [(200, len(content), content)]
    before = os.umask(umask)
    try:
        assert d4rl.fetch(UNCHECKED).stat().st_mode & 0o777 == mode
    finally:
        os.umask(before)


def test_a_failure_names_the_unofficial_mirror_without_asking_it(monkeypatch):
    asked = []

    def refuse(self, url, *_):
        asked.append(url)
        raise OSError("down")

    monkeypatch.setattr(pooch.HTTPDownloader, "__call__", refuse)
    with pytest.raises(DatasetError, match=r"unofficial.*TFRL_D4RL_URL='https://.*/\{file\}'"):
        d4rl.fetch(CHECKED)
    assert {url.partition(":")[0] for url in asked} == {"nowhere"}


def test_names_without_a_checksum_are_the_documented_ones_and_say_so(server, content, caplog):
    server.replies = [(200, len(content), content)]
    d4rl.fetch(UNCHECKED)
    assert "No checksum is known" in caplog.text
    known = Path(d4rl.__file__).with_name("d4rl_checksums.txt").read_text().split()
    lacking = [name for name, entry in d4rl.CATALOGUE.items() if Path(entry.path).name not in known]
    assert len(lacking) == 13
    assert {name for name in lacking if not name.startswith(("maze2d", "kitchen"))} == {
        "ant-random-expert-v0",
        "hammer-cloned-v0",
    }


def test_every_checksum_belongs_to_one_data_set():
    files = [Path(entry.path).name for entry in d4rl.CATALOGUE.values()]
    lines = Path(d4rl.__file__).with_name("d4rl_checksums.txt").read_text().splitlines()[1:]
    assert len(set(files)) == len(files)
    assert {line.split()[0] for line in lines} <= set(files)


@pytest.mark.parametrize("name", ["hopper-medum-v2", "Hopper-Medium-v2", "hopper-medium"])
def test_a_mistyped_name_suggests_the_near_one(name):
    with pytest.raises(DatasetError, match="Did you mean hopper-medium-v2"):
        load_dataset(name)
