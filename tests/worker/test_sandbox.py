import subprocess
import sys
import threading

import psutil
import pytest

from fusetune_schemas.errors import ErrorCode, Refusal
from fusetune_schemas.target import Platform, Target
from fusetune_worker.contract import Cancelled, Device
from fusetune_worker.devices import exclusive
from fusetune_worker.sandbox.process import Bloated, Crashed, Hung, Limits, Raised, Sandbox
from tests.worker.patient import Patient

AMPLE = Limits(60, 2**32)

pytestmark = pytest.mark.usefixtures("importable_tests")


@pytest.fixture
def sandbox(monkeypatch):
    monkeypatch.setenv("FUSETUNE_DATABASE_URL", "postgresql://user:secret@db/fusetune")
    monkeypatch.setenv("XLA_FLAGS", "--some_flag")
    with Sandbox(Patient.__module__) as sandbox:
        yield sandbox


def test_bytes_cross_unharmed(sandbox):
    data = bytes(range(256)) * 4096
    assert sandbox.call(Patient.reverse, (data,), AMPLE) == data[::-1]


def test_credentials_stay_outside(sandbox):
    environment = sandbox.call(Patient.environment, (), AMPLE)
    assert environment["XLA_FLAGS"] == "--some_flag"
    assert "secret" not in str(environment)


def test_a_refusal_or_an_exception_leaves_it_alive(sandbox):
    with pytest.raises(Refusal, match="No") as refusal:
        sandbox.call(Patient.refuse, (), AMPLE)
    assert refusal.value.code is ErrorCode.DYNAMIC_SHAPE
    with pytest.raises(Raised, match="ZeroDivisionError"):
        sandbox.call(Patient.divide, (0,), AMPLE)
    assert sandbox.call(Patient.divide, (4,), AMPLE) == 0.25


@pytest.mark.parametrize(
    ("method", "limits", "error", "message"),
    [
        (Patient.abort, AMPLE, Crashed, r"Abort.*last words"),
        (Patient.hang, Limits(1, 2**32), Hung, "within 1 s"),
        (Patient.bloat, Limits(60, 2**28), Bloated, "0.2 GiB"),
        (Patient.hang, Limits(60, 2**32, iter([False, False, True]).__next__), Cancelled, None),
    ],
)
def test_a_mishap_ends_it_with_the_cause(sandbox, method, limits, error, message):
    pid = sandbox.call(Patient.pid, (), AMPLE)
    with pytest.raises(error, match=message):
        sandbox.call(method, (), limits)
    assert not psutil.pid_exists(pid)


def test_it_outlives_the_thread_that_started_it():
    started = []
    thread = threading.Thread(target=lambda: started.append(Sandbox(Patient.__module__)))
    thread.start()
    thread.join()
    with started[0] as sandbox:
        assert sandbox.call(Patient.divide, (2,), AMPLE) == 0.5


DOOMED_WORKER = """
import itertools, os
from fusetune_worker.sandbox.process import Limits, Sandbox
from tests.worker.patient import Patient

sandbox, polls = Sandbox(Patient.__module__), itertools.count()
print(sandbox.call(Patient.pid, (), Limits(60, 2**32)), flush=True)
sandbox.call(Patient.hang, (), Limits(60, 2**32, lambda: next(polls) == 3 and os._exit(0)))
"""


def test_it_dies_with_its_worker_even_while_hung():
    pid = int(subprocess.run([sys.executable, "-c", DOOMED_WORKER], capture_output=True, check=True).stdout)
    try:
        _, alive = psutil.wait_procs([psutil.Process(pid)], timeout=2)
        assert all(process.status() == psutil.STATUS_ZOMBIE for process in alive)
    except psutil.NoSuchProcess:
        assert not psutil.pid_exists(pid)


def test_a_device_has_one_owner_at_a_time():
    device = Device(Target(platform=Platform.CPU, device="", jaxlib="", architecture=""), ordinal=999)
    with exclusive(device, lambda: False), pytest.raises(Cancelled):  # noqa: SIM117
        with exclusive(device, iter([False, False, True]).__next__):
            pytest.fail("The lock was taken twice")
    with exclusive(device, iter([False, True]).__next__):
        pass
