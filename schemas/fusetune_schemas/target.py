"""The hardware and software that a config is tuned for."""

from enum import StrEnum

from pydantic import computed_field

from fusetune_schemas.base import Schema, digest


class Platform(StrEnum):
    CPU = "cpu"
    CUDA = "cuda"


class Target(Schema):
    """Everything about a worker that changes which kernels are best, or whether they run."""

    platform: Platform
    device: str
    """The device model, such as "NVIDIA H100 80GB HBM3"."""
    jaxlib: str
    architecture: str
    """An LLVM triple on CPU; a compute capability, such as "sm_90", on CUDA."""
    features: tuple[str, ...] = ()
    """The instruction set extensions that CPU kernels may use, by their LLVM names."""
    threads: int = 0
    """CPU threads, or a GPU's multiprocessors."""
    xla_flags: str = ""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def id(self) -> str:
        return f"{self.platform}-{digest(self.model_dump_json(include=set(Target.model_fields)))[:12]}"
