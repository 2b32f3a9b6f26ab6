"""Every command and code block of the README and the tutorial, on real files and models."""

import re
import shlex
import shutil
import subprocess
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest
import soundfile

from conebench.cli import main
from tests.runs import ROOT
from tests.trees import write_file

pytestmark = pytest.mark.usefixtures("ray_instance")
SETUP_COMMANDS = ("pip install", "make ", "source ")
"""CI does these itself, before any test."""
SIZE_OVERRIDES = {
    "experiment=generalisation": "+systems.mask_net.enhancer.steps=3 noise.test=[boat,pink,rain] nmf.rank=4",
    "experiment=unseen_noise": "noise.test=pink nmf.rank=4",
}
COMMON_OVERRIDES = "speech.train_utterances=1 snr_db=5 mlflow.enabled=false"


def write_excerpt(source, destination, seconds):
    samples, rate = soundfile.read(source)
    write_file(destination, samples[: seconds * rate], rate)


@pytest.fixture
def mirror(data_directory, working_directory, monkeypatch):
    """Create the files that the manual refers to, and yield the URL of a local server with GTCRN."""
    pytest.importorskip("torch"), pytest.importorskip("onnxruntime")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for directory in [*(data_directory / "voicebank").glob("*/"), data_directory / "models"]:
        (working_directory / directory.name).symlink_to(directory)
    for speaker in sorted(data_directory.glob("speech/*/"))[:3]:
        for path in sorted(speaker.rglob("*.flac"))[:2]:
            write_excerpt(path, working_directory / path.relative_to(data_directory), seconds=3)
    for name in ("boat", "pink", "rain"):
        write_excerpt(
            next(data_directory.glob(f"noise/{name}.*")), working_directory / f"noise/{name}.wav", seconds=10
        )
    with HTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=data_directory / "models")
    ) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("page", ["README.md", "docs/tutorial.md"])
def test_every_block_runs_and_prints_what_the_page_shows(page, mirror, working_directory, capsys):
    blocks = re.findall(r"(?:as `(\S+)`:\s+)?```(\w+)\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    size_overrides, command_count = "", 0
    for name, language, block in blocks:
        if name:
            (working_directory / name).write_text(block)
        elif language == "python":
            exec(block, {})
        elif language == "text":
            printed = capsys.readouterr().out.split()
            # A smaller run has other numbers, but the same headings.
            expected = block.split("\n")[0].split() if size_overrides else block.split()
            assert " ".join(expected) in " ".join(printed)
        else:
            assert language == "sh"
            for line in block.replace("\\\n", " ").splitlines():
                if line.startswith("pdflatex") and shutil.which("pdflatex"):
                    subprocess.run([*line.split(), "-halt-on-error"], check=True, stdin=subprocess.DEVNULL)
                elif not line.startswith((*SETUP_COMMANDS, "pdflatex")):
                    program, *arguments = shlex.split(line, comments=True)
                    if size_overrides := next(
                        (SIZE_OVERRIDES[argument] for argument in arguments if argument in SIZE_OVERRIDES), ""
                    ):
                        arguments += f"{size_overrides} {COMMON_OVERRIDES}".split()
                    if arguments[0] == "fetch":
                        arguments += ["--mirror", mirror]
                    assert (program, main(arguments)) == ("conebench", 0), line
                    command_count += 1
    assert command_count >= 2


def test_every_link_leads_to_a_file_and_a_heading():
    for page in [ROOT / "README.md", ROOT / "CHANGELOG.md", *ROOT.glob("docs/*.md")]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name}: {path}"
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
            anchors = [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
            assert anchor in anchors, f"{page.name}: {path}#{anchor}"
