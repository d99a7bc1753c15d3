"""Known names, fetched from a server that the test runs on loopback."""

import http.server
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from gnnops.data import _download, load
from tests.data.helpers import TINY_TU, edges, refusal, write_all, write_zip
from tests.data.test_arrays import write_reddit
from tests.data.test_formats import tiny_planetoid
from tests.datasets import data_path


class Publisher(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        name = self.path.lstrip("/")
        self.server.requests.append(name)
        if name not in self.server.files:
            self.send_error(404)
            return
        self.send_response(200)
        length = self.server.lengths.get(name, len(self.server.files[name]))
        if length is not None:
            self.send_header("Content-Length", str(length))
        self.end_headers()
        self.wfile.write(self.server.files[name])

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    def tu(name):
        files = {f"{name}/{name}{member[1:]}": text for member, text in TINY_TU.items()}
        return write_zip(tmp_path / "served.zip", files).read_bytes()

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Publisher) as server:
        server.requests, server.lengths = [], {}
        server.files = {**tiny_planetoid("cora"), "MUTAG.zip": tu("MUTAG"), "Rare_set.zip": tu("Rare_set")}
        server.files["reddit.zip"] = write_zip(tmp_path / "r.zip", write_reddit(tmp_path / "r")).read_bytes()
        for publisher in _download.PUBLISHERS:
            monkeypatch.setitem(_download.PUBLISHERS, publisher, f"http://127.0.0.1:{server.server_port}")
        served = write_all(tmp_path / "cora", tiny_planetoid("cora"))
        monkeypatch.setitem(_download.CHECKSUMS, "Cora", _download.checksum(served.iterdir()))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("GNNOPS_CACHE_DIR", str(tmp_path / "cache"))
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        yield server
        server.shutdown()
        thread.join()


@pytest.mark.parametrize(
    ("name", "folder", "requests", "num_edges"),
    [
        ("cora", "Cora", 8, 3),
        ("Mutag", "MUTAG", 1, 5),
        ("tu:Rare_set", "Rare_set", 1, 5),
        ("REDDIT", "Reddit", 1, 4),
    ],
)
def test_a_set_is_downloaded_once_into_the_cache(name, folder, requests, num_edges, server, tmp_path):
    first = load(name)
    assert first.num_edges == num_edges
    assert edges(load(name)) == edges(first)
    assert len(server.requests) == requests
    assert [path.name for path in (tmp_path / "cache" / "data").iterdir()] == [folder]


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("absent", "Not Found"),
        ("cut short", "connection closed"),
        ("a web page", "not usable"),
        ("declared too large", "past the limit"),
        ("too large", "past the limit"),
    ],
)
def test_a_failed_download_leaves_nothing_and_the_next_works(fault, cause, server, tmp_path):
    root, name = tmp_path / "root", "ind.cora.graph"
    good = server.files[name]
    if fault == "absent":
        del server.files[name]
    elif fault in ("a web page", "too large"):
        server.files[name] = b"<html>" * (1 if fault == "a web page" else 2000)
        server.lengths[name] = None
    else:
        server.lengths[name] = len(good) + 1 if fault == "cut short" else 10**12
    refusal(cause, "Cora", root=root, max_bytes=10_000)
    assert list(root.iterdir()) == []
    server.files[name], server.lengths = good, {}
    assert load("Cora", root=root).num_edges == 3


def test_a_set_without_a_checksum_must_be_readable(server, tmp_path):
    server.files["MUTAG.zip"] = b"<html>"
    refusal("not usable.*not a zip archive", "MUTAG", root=tmp_path / "root")
    assert list((tmp_path / "root").iterdir()) == []


def test_a_download_must_match_its_checksum(server, tmp_path):
    root = tmp_path / "root"
    server.files["ind.cora.test.index"] = b"2\n"
    refusal("SHA-256", "Cora", root=root)
    assert list(root.iterdir()) == []
    server.files["ind.cora.test.index"] = b"3\n"
    assert load("Cora", root=root).test.tolist() == [3]


def test_the_checksums_are_those_of_the_published_files():
    for name in _download.PLANETOID_NAMES:
        assert _download.checksum(data_path("planetoid").glob(f"ind.{name.lower()}.*")) == _download.CHECKSUMS[name]


def test_what_a_killed_download_left_is_not_taken_for_the_set(server, tmp_path):
    write_all(tmp_path / "root", {".download-x/ind.cora.graph": "cut", "Cora/ind.cora.x": "cut"})
    assert load("Cora", root=tmp_path / "root").num_edges == 3


def test_files_under_the_root_need_no_download(server, tmp_path):
    write_all(tmp_path / "root" / "Planetoid" / "Cora" / "raw", tiny_planetoid("cora"))
    assert load("Cora", root=tmp_path / "root").num_edges == 3
    assert server.requests == []


def test_part_of_a_set_under_the_root_is_not_the_set(server, tmp_path):
    refusal("are missing", "MUTAG", root=write_all(tmp_path / "root", {"MUTAG_A.txt": "1, 2\n"}))


def test_downloads_at_the_same_time(server):
    with ThreadPoolExecutor(4) as pool:
        assert [data.num_edges for data in pool.map(load, ["Cora"] * 4)] == [3] * 4


def test_a_name_cannot_leave_the_cache(server):
    refusal("not a known data set", "tu:../MUTAG")
    assert server.requests == []
