"""Run by the Arm Python alone: it detects the CPU, compiles the example network, and calls it as a user would."""

import os

import numpy as np

import tosa_core
import tosa_jit_backend
import tosa_numpy_backend

image = np.load("examples/digits_samples.npz")["image"][:1]
# The project is not installed there, so no backend has a name.
model = tosa_core.compile("examples/digits.tosa", tosa_jit_backend.tosa_backends(), threads=2)
expected = tosa_core.run("examples/digits.tosa", image, tosa_numpy_backend.tosa_backends())
for _ in range(3):
    for name, array in model.run(image).items():
        assert np.array_equal(array, expected[name]), name
uses_sdot = any(b"neon.sdot" in source for source in model.sources().values())
assert uses_sdot == (os.environ["QEMU_CPU"] != "cortex-a72"), f"sdot is {'used' if uses_sdot else 'not used'}"
assert ("paired_rows" in model.fast_paths) == (os.environ["QEMU_CPU"] == "max"), model.fast_paths
