"""python model.py lower FILE.mlir | run FILE.tuned"""

import sys
from pathlib import Path

import jax
import numpy as np

import fusetune


def model(logits, temperature):
    return jax.nn.log_softmax(logits / temperature)


if __name__ == "__main__":
    action, path = sys.argv[1:]
    arguments = np.random.default_rng(0).normal(size=(256, 1024)).astype(np.float32), np.float32(0.7)
    if action == "lower":
        Path(path).write_text(jax.jit(model).lower(*arguments).as_text())
    else:
        (result,) = fusetune.load(path)(*arguments)
        np.testing.assert_allclose(result, model(*arguments), rtol=1e-5)
        print("The tuned model agrees with JAX.")
