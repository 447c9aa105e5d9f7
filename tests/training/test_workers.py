import os
import socket
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

import tfrl
from tests.helpers import ROOT, run_isolated
from tfrl.errors import WorkerLostError
from tfrl.training.distributed.exchange import SocketExchange


@pytest.mark.long
def test_with_two_real_processes(tmp_path):
    run_isolated(ROOT / "tests/training/workers_scenario.py", tmp_path)


@pytest.mark.parametrize("shape", [(), (0,), (3, 7), (300_000,)])
def test_every_local_worker_gets_the_same_sum_until_one_is_lost(shape):
    chiefs, others = zip(*(socket.socketpair() for _ in range(2)), strict=True)
    links = [chiefs, others[:1], others[1:]]
    workers = [SocketExchange(rank, 3, list(own)) for rank, own in enumerate(links)]
    values = np.random.default_rng(0).normal(size=(3, *shape))
    with ThreadPoolExecutor(3) as pool:
        sums = list(pool.map(SocketExchange.sum, workers, values))
    np.testing.assert_allclose(sums[0], values.sum(axis=0), atol=1e-12)
    assert len({each.tobytes() for each in sums}) == 1

    for link in others:
        link.close()
    with pytest.raises(tfrl.TfrlError, match="Another worker has stopped"):
        workers[0].sum(np.ones(2))
    for link in chiefs:
        link.close()


@pytest.mark.skipif(os.name != "posix", reason="shell scripts stand in for the workers")
@pytest.mark.parametrize(
    ("ending", "error", "message"),
    [("kill -9 $$", WorkerLostError, "Worker 1 died"), ("exit 1", tfrl.TfrlError, "1 failed")],
)
def test_the_launcher_stops_all_workers_when_one_ends(
    train, tmp_path, monkeypatch, ending, error, message
):
    worker = tmp_path / "worker"
    worker.write_text(f'#!/bin/sh\ncase "$TFRL_WORKER" in "[1,"*) {ending};; esac\nexec sleep 60\n')
    worker.chmod(0o700)
    monkeypatch.setattr("sys.executable", str(worker))
    monkeypatch.setattr("tfrl.training.distributed.launcher._SECONDS_TO_EXPLAIN", 0)
    before = set(psutil.Process().children())
    with pytest.raises(error, match=f"{message}, so all have stopped"):
        train(agent="a2c", num_workers=3)
    assert set(psutil.Process().children()) <= before
    assert not list(tmp_path.glob("runs/*"))


def test_what_workers_cannot_do_is_refused(train, monkeypatch):
    with pytest.raises(tfrl.UsageError, match="get no functions"):
        train(agent="a2c", num_workers=2, callbacks=[print])
    monkeypatch.setenv("TF_CONFIG", "{}")
    with pytest.raises(tfrl.UsageError, match="sac trains in one process"):
        train(agent="sac")
