import os
from pathlib import Path

import pytest

# With a CUDA plugin installed, JAX and the worker would otherwise pick the GPU, or fail for want of one.
os.environ.setdefault("JAX_PLATFORMS", "cpu")


@pytest.fixture(scope="session")
def shared():
    """The folder of real modules beside the checkout. Tests that need it skip where it is absent."""
    path = Path(__file__).resolve().parents[2] / "shared"
    if not path.is_dir():
        pytest.skip("there is no shared folder beside the checkout")
    return path
