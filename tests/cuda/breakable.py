"""What a sandbox serves to show that a broken device ends it."""

from fusetune_worker.sandbox.server import serve


class Breakable:
    is_broken = False

    def fail(self, for_good: bool) -> None:
        self.is_broken = for_good
        raise RuntimeError("CUDA_ERROR_ILLEGAL_ADDRESS:\nan illegal memory access was encountered")


if __name__ == "__main__":
    subject = Breakable()
    serve(subject, lambda: not subject.is_broken)
