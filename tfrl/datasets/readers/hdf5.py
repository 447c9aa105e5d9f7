"""What is checked in an HDF5 file before any of its arrays is read."""

from typing import Any

import h5py

from tfrl.errors import DatasetError

FORMAT_VERSION = 1  # of the files that `collect` writes
_DEEPEST_GROUP = 32


def check_self_contained(file: h5py.File) -> None:
    """Refuses links, external storage and virtual datasets, which can read any other local file."""

    def fault(name: str, link: Any) -> str | None:
        """Any text ends the visit. Only hard links are followed, and those stay in the file."""
        if name.count("/") > _DEEPEST_GROUP:
            return f"Its groups are nested more than {_DEEPEST_GROUP} deep."
        if not isinstance(link, h5py.HardLink):
            kind = "is a link"
        elif isinstance(entry := file[name], h5py.Dataset) and entry.is_virtual:
            kind = "is a virtual dataset"
        elif isinstance(entry, h5py.Dataset) and entry.external:
            kind = "has external storage"
        else:
            return None
        return f"{name[:100]!r} {kind}, through which HDF5 can read other files on this machine."

    if found := file.visititems_links(fault):
        raise DatasetError(f"{found} Save the arrays themselves at the top of one file.")
