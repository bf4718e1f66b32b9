"""Why a module is refused."""

from enum import StrEnum


class ErrorCode(StrEnum):
    INVALID_MODULE = "invalid_module"
    ELIDED_CONSTANT = "elided_constant"
    OPTIMIZED_MODULE = "optimized_module"
    SEVERAL_DEVICES = "several_devices"
    DYNAMIC_SHAPE = "dynamic_shape"
    FORBIDDEN_OPERATION = "forbidden_operation"
    INVALID_OPTIONS = "invalid_options"
    TOO_LARGE = "too_large"
    TIMEOUT = "timeout"
    STOCK_FAILED = "stock_failed"
    WORKER_LOST = "worker_lost"
    INTERNAL = "internal"


class Refusal(Exception):
    """The job cannot succeed, and trying again would not help. The message names the cause."""

    def __init__(self, code: ErrorCode, message: str) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
