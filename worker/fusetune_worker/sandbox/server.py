"""The sandbox's own side: answers calls until its worker is gone."""

import fcntl
import os
import resource
import sys
import traceback
from collections.abc import Callable

from fusetune_schemas.errors import Refusal
from fusetune_worker.sandbox.wire import Answer, Request, codec


def serve(subject: object, is_sound: Callable[[], bool] = lambda: True) -> None:
    """Run the methods of `subject` on request. `Sandbox` passes the three pipes on the command line.

    An exception after which the process `is_sound` no longer is a crash, so that a fresh one takes over.
    """
    requests, answers, lifeline = map(int, sys.argv[1:])
    _die_with(lifeline)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with os.fdopen(requests, "rb") as incoming, os.fdopen(answers, "wb") as outgoing:
        for line in incoming:
            answer = _answer(subject, Request.model_validate_json(line))
            if answer.error and not answer.code and not is_sound():
                print(" ".join(answer.error.split()), file=sys.stderr, flush=True)
                os._exit(1)  # Exit handlers would wait for the broken device.
            outgoing.write(answer.model_dump_json().encode() + b"\n")
            outgoing.flush()


def _die_with(lifeline: int) -> None:
    """Have the kernel end this process, by SIGIO, when the worker's end of the pipe closes.

    A watching thread would not do: native code that hangs may hold the interpreter's lock.
    """
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)


def _answer(subject: object, request: Request) -> Answer:
    method = getattr(type(subject), request.method)
    arguments, result = codec(method)
    try:
        value = method(subject, *arguments.validate_python(request.arguments))
        return Answer(value=result.dump_python((value,), mode="json"))
    except Refusal as refusal:
        return Answer(error=refusal.message, code=refusal.code)
    except Exception as error:
        traceback.print_exc()
        return Answer(error=f"{type(error).__name__}: {error}")
