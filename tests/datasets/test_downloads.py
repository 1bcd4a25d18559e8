import io
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest import mock

import pytest

from tests.datasets.graphs import MEMORY, read_whole, write_plain
from wavescale.common.errors import UserError
from wavescale.datasets import downloads, named_pyg, open_source
from wavescale.datasets.config import PYG_DATASETS, NamedConfig
from wavescale.datasets.ogb import source as ogb_source


class Handler(BaseHTTPRequestHandler):
    """Serves `server.content`, cutting each answer short at the next of `server.limits`."""

    def do_GET(self):
        server, start = self.server, 0
        if server.ranges and self.headers.get("If-Range", server.version) == server.version:
            start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        server.starts.append(start)
        body = server.content[start:]
        self.send_response(server.status or (206 if start else 200))
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Last-Modified", server.version)
        self.end_headers()
        self.wfile.write(body[: server.limits.pop(0) if server.limits else None])

    def log_message(self, *arguments):
        pass


def zipped(folder, extra=None):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path in sorted(folder.rglob("*.gz")):
            archive.write(path, f"arxiv/{path.relative_to(folder)}")
        if extra:
            archive.writestr(extra, "content")
    return buffer.getvalue()


@pytest.fixture
def server(tmp_path, monkeypatch):
    write_plain(tmp_path / "published")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.content, server.version = zipped(tmp_path / "published"), "first"
        server.ranges, server.status, server.limits, server.starts = True, None, [], []
        server.url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(ogb_source, "OGB_URL", server.url)
        monkeypatch.setattr(downloads, "RETRY_SECONDS", (0,))
        monkeypatch.setattr(downloads, "BLOCK_BYTES", 100)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def fetch(tmp_path, name="ogbn-arxiv"):
    return read_whole(open_source(NamedConfig(name, root=str(tmp_path / "root")), tmp_path, MEMORY))


def test_a_dataset_is_downloaded_once(server, tmp_path):
    assert fetch(tmp_path).features.shape == fetch(tmp_path).features.shape == (60, 5)
    assert server.starts == [0]
    assert [path.name for path in (tmp_path / "root").glob("[!.]*")] == ["ogbn_arxiv"]


def test_a_dropped_connection_is_resumed(server, tmp_path):
    server.limits = [500, 700, 300]
    fetch(tmp_path)
    assert server.starts == [0, 500, 1200, 1500]


@pytest.mark.parametrize(
    ("change", "start"), [({}, 500), ({"ranges": False}, 0), ({"version": "second"}, 0)]
)
def test_repeating_the_command_continues_where_that_is_safe(change, start, server, tmp_path):
    server.limits = [500, 0, 0]
    with pytest.raises(UserError, match=r"downloading it .* failed.*repeat the command"):
        fetch(tmp_path)
    assert not (tmp_path / "root/ogbn_arxiv").exists()
    vars(server).update(change)
    fetch(tmp_path)
    assert server.starts[-1] == start


def test_a_refusal_is_reported(server, tmp_path):
    server.status = 404
    with pytest.raises(UserError, match=r"404.*data\.root"):
        fetch(tmp_path)


def test_a_damaged_archive_leaves_no_dataset(server, tmp_path):
    server.content = server.content[:200] + b"damage" + server.content[206:]
    with pytest.raises(UserError, match=r"arxiv\.zip is damaged"):
        fetch(tmp_path)
    assert not (tmp_path / "root/ogbn_arxiv").exists()


@pytest.mark.parametrize("entry", ["../out", "arxiv/../../out", "arxiv\\..\\..\\out", "{}/out"])
def test_nothing_unpacks_outside_the_folder(entry, server, tmp_path):
    server.content = zipped(tmp_path / "published", entry.format(tmp_path))
    with pytest.raises(UserError, match="would unpack outside"):
        fetch(tmp_path)
    assert not list(tmp_path.rglob("out"))


def test_a_full_disk_is_foreseen(server, tmp_path, monkeypatch):
    monkeypatch.setattr(downloads, "free_disk", lambda folder: 1000)
    with pytest.raises(UserError, match=r"has 1\.0kB free"):
        fetch(tmp_path)


def test_pyg_downloads_appear_whole_or_not_at_all(server, tmp_path, monkeypatch, real_graphs):
    monkeypatch.setattr(named_pyg, "_HETEROPHILOUS", server.url)
    server.content = (real_graphs / "pyg/minesweeper/raw/minesweeper.npz").read_bytes()
    server.limits = [5000, 0, 0]
    with pytest.raises(UserError, match=r"minesweeper\.npz is missing"):
        fetch(tmp_path, "minesweeper")
    assert not list(tmp_path.rglob("*.npz"))
    assert fetch(tmp_path, "minesweeper").features.shape == (10_000, 7)
    assert server.starts[-1] == 5000


@pytest.mark.parametrize("name", PYG_DATASETS)
def test_pyg_addresses_are_those_that_pyg_would_ask(name, tmp_path, monkeypatch):
    from torch_geometric import datasets

    asked, ours, known = [], [], PYG_DATASETS[name]
    loader = getattr(datasets, known.loader)
    target = "fs.cp" if known.loader == "Planetoid" else "download_url"
    monkeypatch.setattr(f"{loader.__module__}.{target}", lambda url, folder: asked.append(url))
    monkeypatch.setattr(loader, "process", mock.Mock(side_effect=OSError))
    monkeypatch.setattr(named_pyg, "fetch_file", lambda url, path: ours.append(url))
    with pytest.raises(OSError):
        loader(*filter(None, (str(tmp_path), known.name)))
    with pytest.raises(UserError):
        fetch(tmp_path, name)
    assert ours == asked != []
