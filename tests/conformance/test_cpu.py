import pytest

from tests.conformance import cpu
from tests.conformance.cases import CASES
from tests.conformance.runner import check


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_host(case):
    check(case, cpu.device())
