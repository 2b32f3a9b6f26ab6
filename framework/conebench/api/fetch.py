"""`fetch`: downloading the corpora and model files that plugins declare."""

import tarfile
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import filelock
import pooch

from conebench.audio.files import open_recording, read_valid_headers
from conebench.downloads import Download
from conebench.errors import ConebenchError, format_suggestion
from conebench.registry import Registry

ProgressCallback = Callable[[str, int, int], None]
"""Takes a file's name, the number of bytes received, and its size in bytes (0 if unknown)."""
CHUNK_SIZE = 64 * 1024
"""In bytes. The progress callback runs once for each chunk, and pooch's default is only 1 kB."""


def list_downloads(plugins: Iterable[str | Path] = ()) -> list[Download]:
    """The downloads of the installed plugins, and of those in the `.py` files `plugins`."""
    return [
        download
        for entry in Registry(plugins).entries
        for download in getattr(entry.factory, "downloads", ())
    ]


def find_download(name: str, available_downloads: list[Download]) -> Download:
    if not (matches := [download for download in available_downloads if download.name == name]):
        hint = format_suggestion(name, {download.name for download in available_downloads})
        raise ConebenchError(f"There is no download named {name}. {hint}")
    if any(download != matches[0] for download in matches):
        raise ConebenchError(f"Two plugins offer different downloads named {name}.")
    return matches[0]


def fetch(
    name: str | Download,
    to: str | Path | None = None,
    *,
    mirror: str | None = None,
    report: ProgressCallback | None = None,
) -> Path:
    """Download the missing files into `to`/`name`, and return the root of the corpus or model.

    `to` defaults to the user's data directory. `mirror` is another URL that serves the same files.
    """
    download = find_download(name, list_downloads()) if isinstance(name, str) else name
    directory, url = download.get_directory(to), (mirror or download.url).rstrip("/")
    directory.mkdir(parents=True, exist_ok=True)
    # A file gets its final path only after it is complete and verified, so existing files are not rechecked.
    with filelock.FileLock(directory / ".lock"):
        for file in download.list_missing_files(to):
            with tempfile.TemporaryDirectory(prefix=".partial-", dir=directory) as temporary_directory:
                path, checksum = Path(temporary_directory, Path(file).name), download.files[file]
                _download_file(f"{url}/{file}", checksum, path, report)
                if download.is_archive(file):
                    _extract_archive(path, download.root, directory)
                    continue
                if not checksum:
                    _check_audio(path, url)
                (directory / file).parent.mkdir(parents=True, exist_ok=True)
                path.rename(directory / file)
    return directory / download.root


@dataclass
class _PoochProgressBar:
    """Adapts a `ProgressCallback` to the progress bar interface that pooch calls."""

    name: str
    report: ProgressCallback
    total: int = 0
    done: int = 0

    def update(self, count: int) -> None:
        self.done = min(self.done + count, self.total) if self.total else self.done + count
        self.report(self.name, self.done, self.total)

    def reset(self) -> None:
        pass

    def close(self) -> None:
        pass


def _download_file(url: str, checksum: str | None, path: Path, report: ProgressCallback | None) -> None:
    progress_bar = _PoochProgressBar(path.name, report) if report else False
    try:
        pooch.HTTPDownloader(progressbar=progress_bar, chunk_size=CHUNK_SIZE)(url, str(path), pooch=None)
    except OSError as error:
        raise ConebenchError(f"Could not download {url}: {error}") from error
    if checksum and pooch.file_hash(str(path)) != checksum:
        raise ConebenchError(f"{url} does not have the published checksum, so it was not kept.")


def _check_audio(path: Path, url: str) -> None:
    try:
        read_valid_headers([open_recording(path)])
    except ConebenchError as error:
        raise ConebenchError(
            f"{path.name} from {url} is not valid audio, so it was not kept. {error}"
        ) from error


def _extract_archive(archive: Path, root: str, directory: Path) -> None:
    if not hasattr(tarfile, "data_filter"):
        raise ConebenchError("Extracting an archive safely needs Python 3.11.4 or later.")
    try:
        with tarfile.open(archive) as tar:
            tar.extractall(archive.parent, filter="data")
    except (tarfile.TarError, EOFError) as error:
        raise ConebenchError(f"{archive.name} could not be extracted: {error}") from error
    extracted_root, target = archive.parent / root, directory / root
    if not extracted_root.is_dir():
        raise ConebenchError(f"{archive.name} does not contain {root}.")
    target.parent.mkdir(exist_ok=True)
    # The root is moved after its sibling files, because its presence marks the corpus as complete.
    for path in sorted(extracted_root.parent.iterdir(), key=lambda path: path == extracted_root):
        path.replace(target.parent / path.name)
