"""A user's values come back from an archive as they were, or are refused."""

import collections
import enum
from pathlib import Path

import numpy as np
import pytest

from tfrl import UsageError
from tfrl.files import read_archive, write_archive
from tfrl.packing import pack, unpack

Point = collections.namedtuple("Point", "x y")


@pytest.mark.parametrize(
    "value",
    [
        (1, [2.5, (None, True)], "text", float("inf"), 10**30),
        {(0, 1): {3}, 2: frozenset([b"a"]), None: Path("a/b")},
        {"__type__": "tuple", "inner": {"__array__": "a"}},
        [np.float64(0.1), np.int8(3), np.bool_(True), np.array(1.0), np.eye(2, dtype=np.float32)],
        [np.array(["a"]), np.str_("b")],
        collections.defaultdict(list, {1: [2]}),
        [collections.deque([1], 5), collections.Counter("aab"), collections.OrderedDict(a=1)],
    ],
    ids=repr,
)
def test_a_value_comes_back_with_its_types(value, tmp_path):
    write_archive(tmp_path / "a.zip", [pack(value, "It holds")])
    assert repr(unpack(next(read_archive(tmp_path / "a.zip")))) == repr(value)


@pytest.mark.parametrize(
    "value",
    [
        print,
        Point(1, 2),
        enum.IntEnum("Level", "LOW").LOW,
        np.array([None]),
        np.ma.array([1]),
        collections.defaultdict(lambda: 1),
    ],
)
def test_what_would_come_back_changed_is_refused(value):
    with pytest.raises(UsageError, match=r"It holds .*cannot hold"):
        pack({"key": [value]}, "It holds")
