"""No finished run is lost or repeated, whatever happens to the campaign or its workers."""

import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from surrogate_uq.runs.study_file import read_study

# Each run signs a log when it starts, and again as its last act.
STUDY = """
budget = {budget}
start = 6
batch = 4
[inputs]
x = {{ distribution = "uniform", lower = 0, upper = 1 }}
[simulator]
command = ["sh", "{{{{study}}}}/simulator.sh", "{{{{run}}}}", "{{{{x}}}}", "{{{{study}}}}"]
"""
SIMULATOR = """
echo $1 >> "$3/started"
while [ -e "$3/hold" ]; do sleep 0.1; done
sleep 0.1
awk -v x=$2 'BEGIN { printf "y = %.17g\\n", sin(5 * x) }'
echo $1 >> "$3/finished"
"""


def write_study(folder, budget):
    (folder / "simulator.sh").write_text(SIMULATOR)
    (folder / "study.toml").write_text(STUDY.format(budget=budget))
    return folder / "study.toml"


def signed(path):
    return sorted(map(int, path.read_text().split())) if path.exists() else []


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def check_each_ran_once(folder, outcome, budget):
    assert signed(folder / "started") == signed(folder / "finished") == list(range(1, budget + 1))
    X, y = outcome.model.X_train_, outcome.model.y_train_
    assert len(y) == budget
    np.testing.assert_allclose(y, np.sin(5 * X[:, 0]), atol=1e-12)


def test_twenty_kills_lose_and_repeat_nothing(tmp_path):
    killer = [sys.executable, Path(__file__).with_name("killer.py")]
    one_thread = os.environ | {"OMP_NUM_THREADS": "1"}
    subprocess.run([*killer, write_study(tmp_path, 500), "20", "0"], check=True, env=one_thread)
    plan = json.loads((tmp_path / "study-campaign/campaign.json").read_text())
    assert plan["steps"], "the kills should reach past the first design"
    budget = len(plan["runs"])
    check_each_ran_once(tmp_path, read_study(write_study(tmp_path, budget)).run(), budget)


def test_losing_a_dask_worker_loses_nothing(tmp_path):
    distributed = pytest.importorskip("distributed")
    study = write_study(tmp_path, 6)
    (tmp_path / "hold").touch()
    quiet = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    options = ["--host=127.0.0.1", "--nthreads=1", "--no-nanny", "--no-dashboard"]
    options += ["--dashboard-address=127.0.0.1:0", f"--local-directory={tmp_path}"]
    with (
        distributed.LocalCluster(
            n_workers=0, scheduler_kwargs={"dashboard": False}, **quiet
        ) as cluster,
        ThreadPoolExecutor(1) as background,
    ):
        start = [sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address]
        workers = [subprocess.Popen(start + options, stderr=subprocess.DEVNULL) for _ in range(2)]
        try:
            wait_until(lambda: len(cluster.scheduler.workers) == 2)
            running = background.submit(read_study(study).run, cluster.scheduler_address)
            wait_until(lambda: len(signed(tmp_path / "started")) == 2)
            workers[0].kill()  # in the middle of a run
            wait_until(lambda: len(cluster.scheduler.workers) == 1)
            (tmp_path / "hold").unlink()
            outcome = running.result(120)
        finally:
            (tmp_path / "hold").unlink(missing_ok=True)
            for worker in workers:
                worker.kill()
                worker.wait()
    check_each_ran_once(tmp_path, outcome, 6)


def test_a_second_command_is_refused_and_does_no_harm(tmp_path, command):
    study = write_study(tmp_path, 3)
    (tmp_path / "hold").touch()
    with ThreadPoolExecutor(1) as background:
        try:
            running = background.submit(read_study(study).run)
            wait_until(lambda: signed(tmp_path / "started"))
            refusals = [command(name, study) for name in ("run", "suggest")]
        finally:
            (tmp_path / "hold").unlink()
    assert all(status == 1 and "another command" in err for status, _, err in refusals)
    check_each_ran_once(tmp_path, running.result(), 3)


def test_an_interrupt_stops_the_runs_and_records_no_failure(tmp_path, monkeypatch):
    def interrupted(*_, **__):
        wait_until(lambda: signed(tmp_path / "started"))
        raise KeyboardInterrupt

    campaign = read_study(write_study(tmp_path, 3))
    (tmp_path / "hold").touch()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("surrogate_uq.runs.dispatch.wait", interrupted)
        campaign.run(workers=1)
    (tmp_path / "hold").unlink()
    assert campaign.pending().runs == [1, 2, 3]
    assert not campaign.run().failures
    assert signed(tmp_path / "finished") == [1, 2, 3]
