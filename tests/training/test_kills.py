"""Processes that are stopped in every way, and still end as an unbroken run does."""

import sys

import pytest

from tests.helpers import run_python


@pytest.mark.long
@pytest.mark.skipif(sys.platform != "linux", reason="forks, and sends POSIX signals")
def test_every_way_of_stopping_resumes_to_the_bit(tmp_path):
    run_python("-m", "tests.training.kills_scenario", cwd=tmp_path)
