"""Run XLA modules faster.

Names are imported on first use, so that the command line and the HTTP client start without JAX.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fusetune.client import Client as Client
    from fusetune.jitting.wrapper import jit as jit
    from fusetune.local import Local as Local
    from fusetune.results import TuneResult as TuneResult
    from fusetune_compiler.archive import LoadError as LoadError
    from fusetune_compiler.runtime import load as load
    from fusetune_schemas.errors import Refusal as Refusal
    from fusetune_schemas.options import InputRange as InputRange
    from fusetune_schemas.options import TuneOptions as TuneOptions
    from fusetune_schemas.problems import Rejection as Rejection

_HOMES = {
    "Client": "fusetune.client",
    "InputRange": "fusetune_schemas.options",
    "LoadError": "fusetune_compiler.archive",
    "Local": "fusetune.local",
    "Refusal": "fusetune_schemas.errors",
    "Rejection": "fusetune_schemas.problems",
    "TuneOptions": "fusetune_schemas.options",
    "TuneResult": "fusetune.results",
    "jit": "fusetune.jitting.wrapper",
    "load": "fusetune_compiler.runtime",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return sorted(_HOMES)
