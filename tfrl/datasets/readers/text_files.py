"""Opening a text file, packed or not, in the encodings that Excel saves."""

import contextlib
import gzip
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tfrl.errors import DatasetError
from tfrl.text import encoding_of

_LARGEST_EXAMINED = 2**27  # bytes; a larger file is from no spreadsheet, and is read as UTF-8
_LONGEST_LINE = 2**24


@contextlib.contextmanager
def text_lines(path: Path, longest: int = _LONGEST_LINE) -> Iterator[Iterator[str]]:
    """The lines of a file, with their endings. It is unpacked if its name ends in .gz."""
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open

    def lines(file: Any) -> Iterator[str]:
        while line := file.readline(longest):
            if len(line) == longest:
                raise DatasetError(
                    f"A line has {longest:,} characters or more. Write one step on each line, "
                    "and save large observations as .npz or HDF5."
                )
            yield line

    with refusing_damage():
        with opener(path, "rb") as file:
            start = file.read(_LARGEST_EXAMINED)
        encoding = encoding_of(start) if len(start) < _LARGEST_EXAMINED else "utf_8_sig"
        del start
        with opener(path, "rt", encoding=encoding, newline="") as file:
            yield lines(file)


@contextlib.contextmanager
def refusing_damage() -> Iterator[None]:
    """Names the cause where bytes cannot be unpacked or decoded."""
    try:
        yield
    except UnicodeError:
        raise DatasetError("It is not text in UTF-8. Save it as UTF-8.") from None
    except (gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise DatasetError(f"It is not a whole gzip file ({error}). Copy it again.") from error
