"""Writing files so that a kill leaves the old one or the new, and an archive without pickle."""

import contextlib
import json
import os
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from tfrl.errors import RunFolderError

FORMAT_VERSION = 2


class DamagedFileError(RunFolderError):
    """An archive is cut short or fails its checksums."""


@contextlib.contextmanager
def replacing(path: Path, partial_name: str = ".partial") -> Iterator[BinaryIO]:
    """Yields a file that takes the place of `path` once it is whole and on the disk.

    A run's files share one `partial_name`, so that the next write reclaims what a kill left behind.
    """
    partial = path.with_name(partial_name)
    partial.unlink(missing_ok=True)  # in a received folder, it may be a link to any other file
    try:
        with partial.open("x+b") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def inside(folder: Path, path: Path) -> Path:
    """Returns the path of a folder's file, and refuses it if a link leads out of the folder."""
    if not Path(os.path.realpath(path)).is_relative_to(folder.resolve()):
        raise RunFolderError(
            f"{path} is a link to {os.path.realpath(path)}, outside the run's folder, so it is not "
            "read. If you trust it, replace the link with a copy of what it points to."
        )
    return path


def check_version(version: int, path: Path) -> None:
    """Refuses what a later release wrote."""
    if version > FORMAT_VERSION:
        raise RunFolderError(
            f"{path} has format version {version}, and this tfrl reads up to {FORMAT_VERSION}. "
            "Upgrade tfrl."
        )


def write_archive(path: Path, documents: Iterable[Any]) -> None:
    """Writes nests of JSON values and arrays to a zip file, holding one nest at a time.

    Document i is the member `i.json`, where `{"__array__": name}` stands for the .npy member of
    that name. `format.json` holds the version and the number of documents.
    """
    with replacing(path) as file:
        write_documents(file, documents)


def write_documents(file: BinaryIO, documents: Iterable[Any]) -> None:
    """Writes an archive, in the format of `write_archive`, to an open file."""
    with zipfile.ZipFile(file, "w") as archive:

        def store(array: Any) -> dict[str, str]:
            name = f"arrays/{len(archive.filelist)}.npy"
            with archive.open(name, "w", force_zip64=True) as member:
                np.save(member, np.asarray(array), allow_pickle=False)
            return {"__array__": name}

        count = 0
        for document in documents:
            archive.writestr(f"{count}.json", json.dumps(document, default=store))
            count += 1
        archive.writestr("format.json", json.dumps({"version": FORMAT_VERSION, "documents": count}))


def read_archive(path: Path) -> Iterator[Any]:
    """Checks all of an archive, and returns its documents to be read one at a time."""
    try:
        with zipfile.ZipFile(path) as archive:
            header = json.loads(archive.read("format.json"))
            if member := archive.testzip():
                raise zipfile.BadZipFile(f"{member} fails its checksum")
    except (PermissionError, MemoryError):
        raise
    except Exception as error:  # zipfile fails in a different way for each byte that is wrong
        raise DamagedFileError(f"{path} is damaged ({error}).") from error
    check_version(header["version"], path)
    return read_documents(path)


def read_documents(file: Path | BinaryIO) -> Iterator[Any]:
    """Yields an archive's documents one at a time, without checking all of it first."""
    with zipfile.ZipFile(file) as archive:

        def fetch(entry: dict[str, Any]) -> Any:
            if "__array__" not in entry:
                return entry
            with archive.open(entry["__array__"]) as member:
                return np.load(member, allow_pickle=False)

        for index in range(json.loads(archive.read("format.json"))["documents"]):
            yield json.loads(archive.read(f"{index}.json"), object_hook=fetch)
