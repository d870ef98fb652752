import interpreted_gpu
import numpy as np
import pytest

import tosa_core
from tosa_cupy_backend.cards import PLAN_VARIABLE, Card
from tosa_cupy_backend.devices import emulated, gpu
from tosa_cupy_backend.devices.gpu import Gpu


@pytest.fixture(params=["cupy-emulated", "cupy"])
def cuda(request):
    """The name of each CUDA backend that can run here."""
    if not (info := tosa_core.backends()[request.param]).available:
        pytest.skip(info.reason)
    return request.param


@pytest.fixture
def emulator():
    if reason := emulated.missing():
        pytest.skip(reason)
    return "cupy-emulated"


@pytest.fixture
def plan_for(monkeypatch):
    return lambda arch: monkeypatch.setenv(PLAN_VARIABLE, arch)


@pytest.fixture
def device(cuda):
    """Makes the device, for whichever plan has been chosen by then."""
    return lambda: Gpu(None, 2) if cuda == "cupy" else emulated.EmulatedDevice(Card.named())


@pytest.fixture
def noise():
    random = np.random.default_rng(0)

    def inputs(graph):
        def values(tensor):
            if tensor.dtype.is_float:
                return random.standard_normal(tensor.shape).astype(tensor.dtype.numpy)
            return random.integers(*tensor.dtype.limits, tensor.shape, tensor.dtype.numpy, endpoint=True)

        return {tensor.name: values(tensor) for tensor in graph.inputs}

    return inputs


@pytest.fixture
def agrees(noise):
    """Holds a backend to numpy running the operators as written, and gives the labels of its launches."""

    def check(graph, backend, tolerance=0, **options):
        inputs, model = noise(graph), tosa_core.compile(graph, backend, **options)
        expected, found = tosa_core.run(graph, inputs, "numpy", optimize=False), model.run(inputs)
        for name, array in expected.items():
            wide = array.astype(np.float64)
            np.testing.assert_allclose(found[name].astype(np.float64), wide, 0, tolerance * np.abs(wide).max())
        return [row.name for row in model.profile(inputs)]

    return check


@pytest.fixture
def cubins(monkeypatch):
    """Makes backend `cupy` run its real cubins on the SASS interpreter, and gives its name."""
    if reason := interpreted_gpu.missing():
        pytest.skip(reason)
    module = interpreted_gpu.interpreted_cupy()
    monkeypatch.setattr(gpu, "_cupy", lambda: module)
    monkeypatch.setattr(gpu, "missing", lambda: None)
    return "cupy"
