"""Files that `conebench fetch` can download. A plugin class lists them in its attribute `downloads`."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

_ARCHIVE_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")


@dataclass(frozen=True)
class Download:
    name: str
    """The argument of `conebench fetch`."""
    content_kind: str
    """`speech` or `noise` for a corpus, or another word, such as `weights`."""
    url: str
    files: Mapping[str, str | None]
    """Each file under `url`, with its SHA-256. One that has none must be audio, and is read to check it."""
    terms: str
    """The licence terms, which are printed before the download."""
    root: str = ""
    """The file or directory to use, within the download's directory. A tar archive must unpack to it."""

    def get_directory(self, to: str | Path | None = None) -> Path:
        """The directory of the files. Its parent `to` defaults to the user's data directory."""
        import platformdirs

        parent = platformdirs.user_data_path("conebench") / "corpora" if to is None else Path(to)
        return parent.expanduser().absolute() / self.name

    def is_archive(self, file: str) -> bool:
        return bool(self.root) and file.endswith(_ARCHIVE_SUFFIXES)

    def list_missing_files(self, to: str | Path | None = None) -> list[str]:
        directory = self.get_directory(to)
        return [
            file
            for file in self.files
            if not (directory / (self.root if self.is_archive(file) else file)).exists()
        ]

    def fetched(self, to: str | Path | None = None) -> Path | None:
        """The path of `root`, or None if any file has not been fetched."""
        return None if self.list_missing_files(to) else self.get_directory(to) / self.root
