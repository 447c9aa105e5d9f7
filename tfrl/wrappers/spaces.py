"""Gymnasium spaces as plain data, so that a saved policy needs neither pickle nor environment."""

from typing import Any

import numpy as np
from gymnasium import spaces

from tfrl.errors import UsageError


def describe_space(space: spaces.Space) -> dict[str, Any]:
    """The space as dicts, lists, numbers and arrays."""
    match space:
        case spaces.Box():
            return {"type": "Box", "low": space.low, "high": space.high}
        case spaces.Discrete():
            return {"type": "Discrete", "n": int(space.n), "start": int(space.start)}
        case spaces.MultiDiscrete():
            return {"type": "MultiDiscrete", "nvec": space.nvec, "start": space.start}
        case spaces.MultiBinary():
            return {"type": "MultiBinary", "n": space.n}
        case spaces.Tuple():
            return {"type": "Tuple", "parts": [describe_space(part) for part in space.spaces]}
        case spaces.Dict():
            # As pairs, since the order of the keys is the order of the flattened observation.
            return {"type": "Dict", "parts": [[k, describe_space(v)] for k, v in space.items()]}
    raise UsageError(
        f"tfrl cannot use the space {space}. Wrap the environment so that its spaces are made of "
        "Box, Discrete, MultiDiscrete, MultiBinary, Tuple and Dict."
    )


def rebuild_space(description: dict[str, Any]) -> spaces.Space:
    """The inverse of `describe_space`."""
    match description:
        case {"type": "Box", "low": low, "high": high}:
            return spaces.Box(low, high, dtype=np.asarray(low).dtype.type)
        case {"type": "Discrete", "n": n, "start": start}:
            return spaces.Discrete(n, start=start)
        case {"type": "MultiDiscrete", "nvec": nvec, "start": start}:
            return spaces.MultiDiscrete(nvec, start=start)
        case {"type": "MultiBinary", "n": n}:
            return spaces.MultiBinary(n)
        case {"type": "Tuple", "parts": parts}:
            return spaces.Tuple([rebuild_space(part) for part in parts])
        case {"type": "Dict", "parts": parts}:
            return spaces.Dict([(key, rebuild_space(part)) for key, part in parts])
    raise ValueError(f"not a space: {description}")
