"""The `.tuned` file: a zip of the config, the rewritten module and its kernels."""

import io
import json
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from fusetune_compiler import stablehlo as modules
from fusetune_schemas.constants import FORMAT_VERSION

if TYPE_CHECKING:
    from fusetune_schemas.config import TunedConfig

_CONFIG = "config.json"
_MODULE = "module.mlirbc"
_OBJECTS = "objects/", ".o"
_SOURCES = "sources/", ".txt"


class LoadError(Exception):
    """A tuned module cannot be used here. The message says why."""


@dataclass(frozen=True)
class Archive:
    document: Mapping[str, Any]
    """The config as plain JSON, for a reader that cannot wait for pydantic to be imported."""
    stablehlo: bytes
    """A portable artifact."""
    objects: Mapping[str, bytes]
    """Native code, by the custom call target that it defines."""
    sources: Mapping[str, str]
    """Generated code for people to read, by the fingerprint of its fusion."""

    @cached_property
    def config(self) -> "TunedConfig":
        from fusetune_schemas.config import TunedConfig

        try:
            return TunedConfig.model_validate(self.document)
        except ValueError as error:
            raise LoadError(f"The config in this .tuned file is damaged: {error}") from error


def write(
    config: "TunedConfig", stablehlo: str, objects: Mapping[str, bytes], sources: Mapping[str, str]
) -> bytes:
    """The same contents always give the same bytes."""
    files = {_CONFIG: config.model_dump_json(indent=2).encode(), _MODULE: modules.portable(stablehlo)}
    files |= {target.join(_OBJECTS): code for target, code in objects.items()}
    files |= {fingerprint.join(_SOURCES): source.encode() for fingerprint, source in sources.items()}
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as file:
        for name, content in sorted(files.items()):
            entry = zipfile.ZipInfo(name)  # Dated 1980, not now.
            entry.external_attr = 0o644 << 16
            file.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def read(data: bytes) -> Archive:
    """Raises `LoadError` for a file that is damaged, or is not a tuned module."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as file:
            files = {name: file.read(name) for name in file.namelist()}
        config = json.loads(files[_CONFIG])
        if config["format_version"] != FORMAT_VERSION:
            raise LoadError(f"This .tuned file has format {config['format_version']}. Upgrade fusetune.")
        sources = {key: source.decode() for key, source in _folder(files, *_SOURCES).items()}
        return Archive(config, files[_MODULE], _folder(files, *_OBJECTS), sources)
    except KeyError as error:
        raise LoadError(f"This is not a .tuned file: it lacks {error}.") from error
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, TypeError, ValueError) as error:
        raise LoadError(f"This is not a .tuned file, or it is damaged: {error}") from error


def _folder(files: Mapping[str, bytes], prefix: str, suffix: str) -> dict[str, bytes]:
    return {
        name[len(prefix) : -len(suffix)]: content
        for name, content in files.items()
        if name.startswith(prefix) and name.endswith(suffix)
    }
