from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def shared():
    """The folder of real modules beside the checkout. Tests that need it skip where it is absent."""
    path = Path(__file__).resolve().parents[2] / "shared"
    if not path.is_dir():
        pytest.skip("there is no shared folder beside the checkout")
    return path
