"""Keeping passwords and tokens out of what is shared: trackers, folders' names and reports."""

import contextlib
import json
import re
from typing import Any

REDACTED = "redacted"

# On a name's words, joined by "_". Plurals such as max_tokens, and keys such as goal_key, pass.
_SECRET = re.compile(
    r"(token|bearer|cookies?|jwt)(_|$)|secret|passw(or)?d|passphrase|passcode|credential"
    r"|(^|_)(pass|pwd|pw|pin|sig|signature|creds|o?auth|authorization|authentication)(_|$)"
    r"|(^|api|access|account|app|client|encryption|licen[cs]e|private|signing|ssh|subscription)"
    r"_?key(_?id)?$|api_?key"
)
_PASSWORD_IN_URL = re.compile(r"(?<=://)[^/\s]+(?=@)")
_ASSIGNMENT = re.compile(r"""(?<![\w-])([\w-]+)(['"]\s*:\s*|\s*=\s*)""")
_ASSIGNED = re.compile(r"""'[^']*'|"[^"]*"|[^\s&;,)}]*""")


def redacted(value: Any) -> Any:
    """A JSON value without the secrets that names give away, at any depth and also within texts."""
    if isinstance(value, dict):
        return {
            key: REDACTED if _is_secret(key) and not isinstance(each, bool) else redacted(each)
            for key, each in value.items()
        }
    if isinstance(value, list | tuple):
        return type(value)(map(redacted, value))
    if not isinstance(value, str):
        return value
    with contextlib.suppress(ValueError):  # TOML and flags hold a dict as its JSON
        if isinstance(inner := json.loads(value), dict):
            return value if (clean := redacted(inner)) == inner else json.dumps(clean)
    text = _PASSWORD_IN_URL.sub(REDACTED, value)
    for name in reversed([*_ASSIGNMENT.finditer(text)]):
        if _is_secret(name[1]):
            text = text[: name.end()] + _ASSIGNED.sub(REDACTED, text[name.end() :], count=1)
    return text


def _is_secret(name: str) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[^A-Za-z]+", "_", name).strip("_")
    return bool(_SECRET.search(words.lower()))
