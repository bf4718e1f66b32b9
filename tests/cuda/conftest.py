from importlib.util import find_spec

# These need the cuda extra. The other tests of this folder run anywhere.
collect_ignore_glob = [] if find_spec("triton") else ["test_triton_*.py"]
