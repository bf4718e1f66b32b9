import os

import jax
import pytest

from fusetune_worker.lab.lab import device_works
from tests.conformance.cases import CASES
from tests.conformance.runner import check
from tests.cuda.real import DEVICE


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_on_the_device(case):
    try:
        check(case, DEVICE, walks=0)
    except jax.errors.JaxRuntimeError:
        if not device_works():
            os._exit(1)  # pytest-xdist names this case, and starts a fresh process for the rest.
        raise
