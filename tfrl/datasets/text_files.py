"""Opening a text file, packed or not, in the encodings that Excel saves."""

import contextlib
import gzip
import math
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import charset_normalizer

from tfrl.errors import DatasetError

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # in the order of preference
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
            encoding = _encoding(file.read(_LARGEST_EXAMINED))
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


def _encoding(content: bytes) -> str:
    if len(content) == _LARGEST_EXAMINED:
        return "utf_8_sig"
    # Tables are not prose, by whose look the library would rule out or rank the valid encodings.
    valid = charset_normalizer.from_bytes(content, cp_isolation=_ENCODINGS, threshold=math.inf)
    best = min((match.encoding for match in valid), key=_ENCODINGS.index, default="utf_8")
    return best.replace("utf_8", "utf_8_sig")
