import hashlib
import shlex
import tarfile
import threading
from dataclasses import replace
from http.server import HTTPServer, SimpleHTTPRequestHandler
from types import SimpleNamespace

import pytest

from conebench.api import fetch as api
from conebench.cli import main
from conebench.data.corpus import find_noises, find_speech
from conebench.errors import ConebenchError
from conebench.registry import Registry
from conebench_plugins.corpora.librispeech import LibriSpeech
from conebench_plugins.corpora.noisex import NOISEX_NAMES, Noisex
from tests import trees


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch):
    """A loopback server with both corpora, at which every source points."""
    files, requested_paths = tmp_path / "server", []

    class MirrorHandler(SimpleHTTPRequestHandler):
        def __init__(self, *args):
            super().__init__(*args, directory=files)

        def log_message(self, *args):
            requested_paths.append(self.path)

    def serve_archive(extra=None):
        with tarfile.open(files / "test-clean.tar.gz", "w:gz") as tar:
            tar.add(tmp_path / "packed" / "LibriSpeech", "LibriSpeech")
            if extra:
                tar.addfile(extra)
        checksum = hashlib.sha256((files / "test-clean.tar.gz").read_bytes()).hexdigest()
        source = replace(LibriSpeech.downloads[0], files={"test-clean.tar.gz": checksum})
        monkeypatch.setattr(LibriSpeech, "downloads", (source, *LibriSpeech.downloads[1:]))

    trees.write_noisex(files, dict.fromkeys(NOISEX_NAMES, trees.generate_noises(0.1)["f16"]), mat=True)
    trees.write_librispeech(tmp_path / "packed", trees.generate_speakers())
    with HTTPServer(("127.0.0.1", 0), MirrorHandler) as http_server:
        url = f"http://127.0.0.1:{http_server.server_port}"
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        for corpus in (LibriSpeech, Noisex):
            monkeypatch.setattr(
                corpus, "downloads", [replace(download, url=url) for download in corpus.downloads]
            )
        serve_archive()
        threading.Thread(target=http_server.serve_forever, args=(0.01,), daemon=True).start()
        yield SimpleNamespace(
            files=files,
            requested_paths=requested_paths,
            url=url,
            serve_archive=serve_archive,
            to=tmp_path / "my (é) data",
        )
        http_server.shutdown()


def list_file_names(directory):
    return {path.name for path in directory.iterdir()} - {".lock"}


def test_fetch_prints_the_terms_and_a_command_that_finds_both_corpora(server, capsys):
    assert main(["fetch", "librispeech", "--to", str(server.to)]) == 0
    out, err = capsys.readouterr()
    assert "CC BY 4.0" in out
    assert "noise.root=DIR" in out
    assert "conebench fetch noisex" in out
    assert "test-clean.tar.gz" in err

    assert main(["fetch", "noisex", "--to", str(server.to)]) == 0
    arguments = shlex.split(capsys.readouterr().out.splitlines()[-1])
    assert arguments[:3] == ["conebench", "run", "experiment=unseen_noise"]
    roots, registry = dict(word.split("=", 1) for word in arguments[3:]), Registry()
    assert [utterance.sex for utterance in find_speech(registry, roots["speech.root"])] == ["F"] * 10 + [
        "M"
    ] * 10
    assert {noise.name for noise in find_noises(registry, roots["noise.root"])} == set(NOISEX_NAMES)


def test_nothing_is_downloaded_twice(server, monkeypatch):
    monkeypatch.setenv("HOME", str(server.to))
    roots = [api.fetch("librispeech", "~") for _ in range(2)]
    assert roots == [server.to / "librispeech/LibriSpeech/test-clean"] * 2
    assert server.requested_paths == ["/test-clean.tar.gz"]


@pytest.mark.parametrize(("content", "cause"), [(None, "404"), ("<html>Moved</html>" * 20, "was not kept")])
def test_a_failed_download_leaves_no_invalid_file_and_is_resumed(server, capsys, content, cause):
    original_path = (server.files / "pink.mat").rename(server.files / "original_path")
    if content:
        trees.write_file(server.files / "pink.mat", content)
    assert main(["fetch", "noisex", "--to", str(server.to)]) == 2
    assert cause in capsys.readouterr().err
    assert list_file_names(server.to / "noisex") == {f"{name}.mat" for name in NOISEX_NAMES[:-3]}
    assert Noisex.downloads[0].fetched(server.to) is None

    original_path.replace(server.files / "pink.mat")
    server.requested_paths.clear()
    assert api.fetch("noisex", server.to) == Noisex.downloads[0].fetched(server.to)
    assert server.requested_paths == ["/pink.mat", "/volvo.mat", "/white.mat"]


def test_a_mirror_must_match_the_published_checksum(server):
    trees.write_file(server.files / "mirror" / "test-clean.tar.gz", "something else")
    with pytest.raises(
        ConebenchError, match=r"mirror/test-clean\.tar\.gz does not have the published checksum"
    ):
        api.fetch("librispeech", server.to, mirror=f"{server.url}/mirror/")
    assert not list_file_names(server.to / "librispeech")


def test_an_archive_cannot_write_outside_its_directory(server):
    server.serve_archive(tarfile.TarInfo("../../outside"))
    with pytest.raises(ConebenchError, match="could not be extracted"):
        api.fetch("librispeech", server.to)
    assert list_file_names(server.to) == {"librispeech"}
    assert not list_file_names(server.to / "librispeech")


PLUGIN = """
from conebench.downloads import Download
from conebench.hooks import hookimpl

class Model:
    downloads = [Download({name!r}, "weights", {url!r}, {{"net.onnx": {checksum!r}}}, "MIT", "net.onnx")]

@hookimpl
def conebench_enhancers():
    return {{"model": Model}}
"""


def test_an_enhancer_can_declare_its_weights_as_a_download(server, tmp_path, capsys):
    checksum = hashlib.sha256(trees.write_file(server.files / "net.onnx", "weights").read_bytes()).hexdigest()
    plugin = trees.write_file(
        tmp_path / "model.py", PLUGIN.format(name="net", url=server.url, checksum=checksum)
    )
    assert main(["fetch", "net", "--to", str(server.to), "--plugin", str(plugin)]) == 0
    path = api.find_download("net", api.list_downloads([plugin])).fetched(server.to)
    assert (path, path.read_text()) == (server.to / "net" / "net.onnx", "weights")
    assert capsys.readouterr().out == f"MIT\n\nnet is at {path}.\n"

    trees.write_file(plugin, PLUGIN.format(name="noisex", url=server.url, checksum=checksum))
    with pytest.raises(ConebenchError, match="different downloads named noisex"):
        api.find_download("noisex", api.list_downloads([plugin]))


def test_an_unknown_name_gets_a_suggestion():
    with pytest.raises(ConebenchError, match="Did you mean noisex"):
        api.fetch("noisex92")
