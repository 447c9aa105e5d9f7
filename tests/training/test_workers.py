import pytest

import tfrl
from tests.helpers import ROOT, run_isolated


@pytest.mark.long
def test_with_two_real_processes(tmp_path):
    run_isolated(ROOT / "tests/training/workers_scenario.py", tmp_path)


def test_what_workers_cannot_do_is_refused(train, monkeypatch):
    with pytest.raises(tfrl.UsageError, match="get no functions"):
        train(agent="a2c", num_workers=2, callbacks=[print])
    monkeypatch.setenv("TF_CONFIG", "{}")
    with pytest.raises(tfrl.UsageError, match="sac trains in one process"):
        train(agent="sac")
