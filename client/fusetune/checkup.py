"""The checks of `fusetune doctor`. Each returns what it found, or raises with what is wrong.

They import what they examine, so that one broken library fails one check.
"""

import platform
from dataclasses import dataclass, field
from importlib import metadata
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fusetune_worker.contract import Device

_SECONDS = 120.0
_MODULE = b"""HloModule checkup
ENTRY main {
  x = f32[64,256] parameter(0)
  y = f32[64,256] tanh(x)
  ROOT z = f32[64,256] multiply(x, y)
}"""


@dataclass
class Checkup:
    url: str | None
    found: "list[Device]" = field(default_factory=list)

    def packages(self) -> str:
        from packaging.requirements import Requirement

        faults = []
        for wanted in map(Requirement, metadata.requires("fusetune") or ()):
            if wanted.marker and not wanted.marker.evaluate({"extra": ""}):
                continue
            try:
                version = metadata.version(wanted.name)
            except metadata.PackageNotFoundError:
                faults.append(f"{wanted.name} is missing")
            else:
                if not wanted.specifier.contains(version, prereleases=True):
                    faults.append(f"{wanted.name} is {version}, not {wanted.specifier}")
        if faults:
            raise RuntimeError(f"{'; '.join(faults)}. Install fusetune again.")
        versions = (f"{name} {metadata.version(name)}" for name in ("fusetune", "jax", "jaxlib", "llvmlite"))
        return f"Python {platform.python_version()}, {', '.join(versions)}"

    def cache(self) -> str:
        from fusetune.local import Local
        from fusetune_schemas.queries import ConfigQuery
        from fusetune_store import catalog

        with Local() as local, local.database.write() as connection:
            count = catalog.list_entries(connection, ConfigQuery(limit=1)).total
            url = local.database.url
        place = url.database if local.database.embedded else f"{url.database} on {url.host}"
        return f"{place}; configs: {count}"

    def devices(self) -> str:
        from fusetune.machine import probe_devices

        self.found = probe_devices()
        return "; ".join(f"{each.target.device}, target {each.target.id}" for each in self.found)

    def kernels(self) -> str:
        """Compile one, run it, and verify its results."""
        from fusetune.machine import open_lab
        from fusetune_schemas.errors import ErrorCode
        from fusetune_worker.protocol import Lab
        from fusetune_worker.remote import refusing
        from fusetune_worker.tuning import read

        if not self.found:
            raise RuntimeError("There is no device to try them on.")
        with open_lab(self.found[0]) as lab, refusing(ErrorCode.INTERNAL, "A small kernel"):
            read(lab, _MODULE)
            fusion = lab.within(_SECONDS, Lab.partition)()[0].sites[0].fusion.fingerprint
            opening = lab.within(_SECONDS, Lab.open)(fusion)
            if not opening.seeds:
                raise RuntimeError(f"A small kernel cannot be compiled: {opening.reason}")
            finding = lab.within(_SECONDS, Lab.verify)(fusion, opening.seeds[0])
        if cause := finding.fault or finding.doubt:
            raise RuntimeError(f"A small kernel is not verified: {cause}")
        return "a small one compiles, runs and is correct"

    def server(self) -> str:
        from fusetune.client import Client

        with Client(self.url, patience=0) as client:
            live = {target.id: target.device for target in client.targets() if target.workers}
        if not live:
            raise RuntimeError("It answers, but has no live worker. Start one with `fusetune worker`.")
        finding = f"workers for {', '.join(f'{device} ({target})' for target, device in live.items())}"
        if not any(each.target.id in live for each in self.found):
            finding += "; none has this machine's target, so it cannot tune for fusetune.jit here"
        return finding
