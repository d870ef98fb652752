"""The backend `vulkan`: Arm's ML SDK for Vulkan, through its emulation layer, on any Vulkan compute device.

It needs a Vulkan loader and driver. VK_DRIVER_FILES chooses a driver, such as Mesa's lavapipe, which runs on the CPU.
"""

import json
import os
import signal
import subprocess
import tempfile
from importlib import metadata
from pathlib import Path

import numpy as np

from tosa_core.plugin import Backend, BackendError, DType, Executable, Implementation, hookimpl, save

TOSA_API_VERSION = 1

TOSA = Implementation(["int", "fp"], ["int16", "doubleround", "fft"], version="1.0", level="8k")


def installed(distribution, path):
    return str(metadata.distribution(distribution).locate_file(path))


CONVERTER = installed("ai-ml-sdk-model-converter", "model_converter/binaries/bin/model-converter")
DUMPER = installed("ai-ml-sdk-vgf-library", "vgf_lib/binaries/bin/vgf_dump")
RUNNER = installed("ai-ml-sdk-scenario-runner", "scenario_runner/binaries/bin/scenario-runner")
LAYERS = installed("ai-ml-emulation-layer-for-vulkan", "emulation_layer/deploy")
ENVIRONMENT = os.environ | {
    "VK_LAYER_PATH": f"{LAYERS}/share/vulkan/explicit_layer.d",
    "VK_INSTANCE_LAYERS": "VK_LAYER_ML_Graph_Emulation:VK_LAYER_ML_Tensor_Emulation",
    "LD_LIBRARY_PATH": os.pathsep.join(filter(None, [f"{LAYERS}/lib", os.environ.get("LD_LIBRARY_PATH")])),
}


class Scenario(Executable):
    """A folder with the graph as a VGF file, and the scenario that runs it on the `.npy` files beside it."""

    def __init__(self, graph):
        self.outputs, self.temporary = graph.outputs, tempfile.TemporaryDirectory()
        self.folder = Path(self.temporary.name)
        save(graph, self.folder / "graph.tosa")
        self.call(CONVERTER, "--input", "graph.tosa", "--output", "graph.vgf")
        self.call(DUMPER, "--input", "graph.vgf", "--output", "template.json", "--scenario-template")
        scenario = json.loads((self.folder / "template.json").read_text())
        # The converter drops an input that nothing reads and renumbers the rest. A binding keeps its input's place.
        bindings = (each for command in scenario["commands"] for each in command["dispatch_graph"]["bindings"])
        places = {binding["resource_ref"]: binding["id"] for binding in bindings}
        for tensor in (resource["tensor"] for resource in scenario["resources"] if "tensor" in resource):
            if "src" in tensor:
                tensor["src"] = f"INPUT_{places[tensor['uid']]}.npy"
            if "dst" in tensor:
                tensor["dst"] = f"{tensor['dst'].removeprefix('TEMPLATE_PATH_TENSOR_')}.npy"
        (self.folder / "scenario.json").write_text(json.dumps(scenario))

    def call(self, program, *arguments):
        done = subprocess.run([program, *arguments], cwd=self.folder, env=ENVIRONMENT, capture_output=True, text=True)
        if done.returncode:
            # A cause leaves out numbers, so a signal goes by its name.
            ending = signal.Signals(-done.returncode).name if done.returncode < 0 else f"status {done.returncode}"
            raise BackendError(f"{Path(program).name} ended with {ending}\n{done.stderr}{done.stdout}".strip())

    def run(self, inputs):
        for place, array in enumerate(inputs):
            np.save(self.folder / f"INPUT_{place}.npy", np.ascontiguousarray(array))
        self.call(RUNNER, "--scenario", "scenario.json", "--output", ".", "--log-level", "error")
        return [
            np.load(self.folder / f"OUTPUT_{place}.npy").view(tensor.dtype.numpy).reshape(tensor.shape)
            for place, tensor in enumerate(self.outputs)
        ]


class Vulkan(Backend):
    name = "vulkan"
    description = "Arm's ML SDK for Vulkan, on its emulation layer"

    def refusal(self, operator):
        if any(tensor.dtype is DType.INT48 for tensor in (*operator.inputs, *operator.outputs)):
            return "the scenario runner has no int48 files"
        return TOSA.refusal(operator)

    def prepare(self, graph, options):
        return Scenario(graph)


@hookimpl
def tosa_backends():
    return [Vulkan()]
