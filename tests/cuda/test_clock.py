"""The GPU's clock, with a stand-in for its timer; and a sandbox whose device has broken."""

import numpy as np
import pytest

from fusetune_worker.lab import gpu_clock
from fusetune_worker.lab.timing import Runner
from fusetune_worker.sandbox.process import Crashed, Limits, Raised, Sandbox
from tests.cuda.breakable import Breakable


class Stream:
    """Does its work in order, each piece once it has been queued. Times are in nanoseconds."""

    def __init__(self, monkeypatch, queueing):
        self.host = self.device = 0
        self.work = []
        self._queueing = queueing
        monkeypatch.setattr(gpu_clock, "_FLUSH_BYTES", 16)
        monkeypatch.setattr(gpu_clock, "_flush", lambda block: self._run("flush", 0) and block)
        monkeypatch.setattr(gpu_clock, "stamp", self._stamp)
        monkeypatch.setattr(gpu_clock, "perf_counter_ns", lambda: self.host)

    def _run(self, name, nanoseconds):
        self.work.append(name)
        self.device = max(self.device, self.host) + nanoseconds
        return True

    def _stamp(self, wait):
        self._run("stamp", int(wait))
        return np.array([self.device + (5 << 32)], np.uint64).view(np.uint32)

    def call(self):
        self.host += self._queueing
        self._run("call", 40_000)
        return []


@pytest.mark.parametrize("queueing", [10_000, 900_000])
def test_the_host_s_delay_is_not_counted(monkeypatch, queueing):
    stream = Stream(monkeypatch, queueing)
    assert gpu_clock.GpuClock()(Runner(stream.call, [])) == pytest.approx(40e-6)
    assert stream.work[-4:] == ["flush", "stamp", "call", "stamp"]


def test_a_call_that_keeps_the_host_busy_is_timed_all_the_same(monkeypatch):
    assert gpu_clock.GpuClock()(Runner(Stream(monkeypatch, 10**9).call, [])) == pytest.approx(1, rel=0.01)


def test_an_error_that_breaks_the_device_is_a_crash(monkeypatch, pytestconfig):
    monkeypatch.setenv("PYTHONPATH", str(pytestconfig.rootpath))
    with Sandbox(Breakable.__module__) as sandbox:
        with pytest.raises(Raised):
            sandbox.call(Breakable.fail, (False,), Limits(60, 2**32))
        with pytest.raises(Crashed, match="ILLEGAL_ADDRESS"):
            sandbox.call(Breakable.fail, (True,), Limits(60, 2**32))
        assert not sandbox.alive
