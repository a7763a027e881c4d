"""Ctrl-C during a bootstrap leaves no worker working."""

import subprocess
import sys

import pytest

SCRIPT = """
import os, signal, sys, threading, time
import joblib, psutil, smcace
from distributed import Client, LocalCluster
from tqdm import tqdm

def wait_until(condition):
    for _ in range(600):
        if condition():
            return True
        time.sleep(0.1)

def workers():
    alive = [p for p in psutil.Process().children() if p.status() != psutil.STATUS_ZOMBIE]
    return [p for p in alive if "popen_loky" in " ".join(p.cmdline())]

if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if sys.argv[1] == "dask":
        options = dict(n_workers=1, threads_per_worker=2, dashboard_address="127.0.0.1:0")
        client = Client(LocalCluster(host="127.0.0.1", **options))
        running = lambda dask_worker: dask_worker.state.executing_count
        busy = lambda: any(client.run(running).values())
        joblib.parallel_config(backend="dask")
    else:
        busy = workers
    # The signal comes once the first batch is in, while the workers have others in hand.
    first_batch = threading.Event()
    def interrupt():
        first_batch.wait()
        print("busy", bool(wait_until(busy)))
        os.kill(os.getpid(), signal.SIGINT)
    tqdm.update = lambda *_: first_batch.set()
    threading.Thread(target=interrupt, daemon=True).start()
    trial = smcace.datasets.simulate_paper(rng=0)
    roles = dict(assignment="z", treatment="d", shadow="x2")
    model = smcace.nonignorable_cace("y ~ x1 + x2", trial, **roles)
    try:
        model.fit(estimator="ml", n_boot=10**6, n_jobs=2)
    except KeyboardInterrupt:
        print("idle", bool(wait_until(lambda: not busy())))
"""


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGINT to send")
@pytest.mark.parametrize("backend", ["loky", "dask"])
def test_an_interrupt_stops_the_workers(backend, tmp_path):
    script = tmp_path / "interrupt.py"
    script.write_text(SCRIPT)
    done = subprocess.run(
        [sys.executable, script, backend], capture_output=True, text=True, timeout=200
    )
    assert done.stdout.split() == ["busy", "True", "idle", "True"], done.stderr
