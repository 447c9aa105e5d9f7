"""The encoding of a text file, among those that Excel and Windows' editors save."""

import math

import charset_normalizer

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # in the order of preference


def encoding_of(content: bytes) -> str:
    """The first that decodes it, or else UTF-8, whose decoding then fails."""
    # Tables and settings are not prose, by whose look the library would rank the valid encodings.
    valid = charset_normalizer.from_bytes(content, cp_isolation=_ENCODINGS, threshold=math.inf)
    best = min((match.encoding for match in valid), key=_ENCODINGS.index, default="utf_8")
    return best.replace("utf_8", "utf_8_sig")
