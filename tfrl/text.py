"""Text as people save it and read it: files in Excel's encodings, and short lists for messages."""

import contextlib
import gzip
import math
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import charset_normalizer

from tfrl.errors import DatasetError

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # in the order of preference
_MAX_EXAMINED = 2**27  # bytes; a larger file is from no spreadsheet, and is read as UTF-8


def encoding_of(content: bytes) -> str:
    """Returns the first encoding that decodes the bytes, or else UTF-8, whose decoding fails."""
    # Tables and settings are not prose, by whose look the library would rank the valid encodings.
    valid = charset_normalizer.from_bytes(content, cp_isolation=_ENCODINGS, threshold=math.inf)
    best = min((match.encoding for match in valid), key=_ENCODINGS.index, default="utf_8")
    return best.replace("utf_8", "utf_8_sig")


@contextlib.contextmanager
def text_lines(path: Path, longest: int = 2**24) -> Iterator[Iterator[str]]:
    """Yields the lines of a data file, with their endings. A .gz file is unpacked."""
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
            start = file.read(_MAX_EXAMINED)
        encoding = encoding_of(start) if len(start) < _MAX_EXAMINED else "utf_8_sig"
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


def first_few(items: Sequence[object], limit: int) -> str:
    """Joins at most `limit` items with commas, and adds an ellipsis if there are more."""
    return ", ".join(map(str, items[:limit])) + (", ..." if len(items) > limit else "")
