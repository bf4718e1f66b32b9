import jax
import pytest


@pytest.fixture
def x64():
    """As in the sandbox."""
    with jax.enable_x64(True):
        yield


@pytest.fixture
def importable_tests(monkeypatch, pytestconfig):
    """Lets sandboxes run modules of the tests."""
    monkeypatch.setenv("PYTHONPATH", str(pytestconfig.rootpath))
