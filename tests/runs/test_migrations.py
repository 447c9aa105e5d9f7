"""The loaders give today's keys for the oldest stored runs."""

import pytest

from tests.helpers import ROOT
from tfrl.policies.saving import read_snapshot
from tfrl.runs.checkpoints import load_checkpoint
from tfrl.runs.folder import stored_settings, written_settings
from tfrl.runs.migrations import migrate_checkpoint_part, migrate_settings
from tfrl.runs.summary import read_summary

OLD = ROOT / "tests/stored/v1/off_policy"


def test_each_loader_fills_in_what_the_run_lacks():
    assert "env_version" not in written_settings(OLD)
    assert stored_settings(OLD)["env_version"] == 1
    assert read_summary(OLD)["changes"] == []
    head, loop, experience, *_ = load_checkpoint(OLD)
    assert (head["overshoot"], loop["decision"], experience["has_pending"]) == (0, None, True)
    assert read_snapshot(OLD, "latest")["adapter"]["detect_masks"] is False


def test_what_a_run_has_stored_stays():
    assert migrate_settings({"env_version": 2})["env_version"] == 2
    part = {"pending": {}, "step": 5, "has_pending": False, "has_masks": False, "actor": {}}
    assert migrate_checkpoint_part(part) == part


@pytest.mark.parametrize("step", [0, 5])
def test_a_workers_parts_are_updated_too(step):
    [part] = migrate_checkpoint_part({"worker": [{"pending": {}, "step": step}]})["worker"]
    assert part["has_pending"] == (step > 0)
