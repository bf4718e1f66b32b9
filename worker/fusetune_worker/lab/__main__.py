from fusetune_compiler.backends import open_backend
from fusetune_worker.lab.lab import Lab, device_works
from fusetune_worker.sandbox.server import serve

serve(Lab(open_backend), device_works)
