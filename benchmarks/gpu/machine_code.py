"""Compiles CUDA kernels with NVRTC, with no GPU, and checks their machine code.

    python benchmarks/gpu/machine_code.py [FOLDER ...] [--networks BATCH ...] [--sample N] [--as-written]

Folders are searched for model.tosa and test.tosa. It fails if a kernel does not compile or spills registers, if an
8-bit convolution or matrix product has no tensor-core instruction, or if a network takes too many launches.
It needs the `emulate` extra, nvidia-cuda-cuobjdump and nvidia-cuda-nvdisasm.
"""

import argparse
import functools
import json
import math
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import networks
import numpy as np
from cuda.pathfinder import find_nvidia_binary_utility

import tosa_core
from tosa_core.ir import Compilation, stages_of
from tosa_core.plugin import Options
from tosa_core.validation import shape_inputs
from tosa_cupy_backend import CupyBackend
from tosa_cupy_backend.cards import Card
from tosa_cupy_backend.cuda.plan import Plan
from tosa_cupy_backend.devices import nvrtc
from tosa_cupy_backend.schedule.scheduler import lower_for_card

MAX_LAUNCHES = {
    "resnet50": 57,
    "mobilenet_v2": 40,
    "mobilenet_v2_int8": 40,
    "keras_mobilenet_v2_int8": 40,
    "bert_base": 120,
    "bert_tiny_int8": 24,
}
MIN_TENSOR_CORE_SHARE = 0.9
# A kernel has a stack frame for spills and for arrays that could not stay in registers.
STACK = re.compile(r"STACK:(\d+)")
TENSOR_CORE_INSTRUCTION = re.compile(r"\b[IH]G?MMA\b")


class Planner(CupyBackend):
    """Collects the plan of each part of a graph that reaches the backend."""

    def __init__(self):
        self.plans = []

    def sources(self, graph, options, arch):
        card = Card.named(arch)
        compilation = Compilation(options)
        self.plans.append(Plan(lower_for_card(graph, compilation, card), card, compilation))
        return {}


def dump(flag, cubin):
    tool = find_nvidia_binary_utility("cuobjdump")
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        Path(file.name).write_bytes(cubin)
        environment = {**os.environ, "NVDISASM_PATH": str(Path(find_nvidia_binary_utility("nvdisasm")).parent)}
        return subprocess.run(
            [tool, flag, file.name], env=environment, capture_output=True, text=True, check=True
        ).stdout


@functools.cache
def spills(cubin):
    return int(STACK.search(dump("-res-usage", cubin))[1]) > 0


@functools.cache
def uses_tensor_cores(cubin):
    return bool(TENSOR_CORE_INSTRUCTION.search(dump("-sass", cubin)))


def inspect(name, graph, inputs, arch, arguments, is_network):
    """What is wrong, and a summary."""
    planner = Planner()
    tosa_core.Model(graph, planner, Options(optimize=not arguments.as_written)).sources(inputs, arch)
    problems, launches, products, on_tensor_cores = [], 0, 0, 0
    for plan in planner.plans:
        cubins = nvrtc.cubins(plan.sources(), plan.card.arch, arguments.jobs)
        with ThreadPoolExecutor(arguments.jobs) as pool:  # fills the caches
            pool.map(spills, cubins.values())
            pool.map(uses_tensor_cores, (cubin for source, cubin in cubins.items() if "tensor_cores" in source.headers))
        for kernel, launch in plan.launches.items():
            launches += 1
            if spills(cubins[launch.source]):
                problems.append(f"{launch.label} spills")
            for stage in stages_of(kernel):
                dtypes = [node.args[0].view.buffer.dtype for node in stage.reductions() if node.op == "dot"]
                if not dtypes or dtypes[0].kind == "f" or any("DEPTHWISE" in each.kind for each in stage.operators):
                    continue
                products += stage.work
                if uses_tensor_cores(cubins[launch.source]):
                    on_tensor_cores += stage.work
                elif dtypes[0] == np.int8:
                    problems.append(f"{launch.label} has no tensor-core instruction")
    if launches > MAX_LAUNCHES.get(name, math.inf) and not arguments.as_written:
        problems.append(f"{launches} launches; the most allowed is {MAX_LAUNCHES[name]}")
    if is_network and on_tensor_cores < products * MIN_TENSOR_CORE_SHARE:
        problems.append("too little runs on tensor cores")
    share = f", {on_tensor_cores / products:.1%} of {products / 1e6:,.1f}M products on tensor cores" if products else ""
    return problems, launches, share


def stored_inputs(path, graph):
    """A graph's inputs can decide its shapes."""
    if (path.parent / "inputs.npz").exists():
        stored = dict(np.load(path.parent / "inputs.npz"))
    else:
        description = json.loads((path.parent / "desc.json").read_text())
        names, files = description["ifm_name"], description["ifm_file"]
        stored = {name: np.load(path.parent / file) for name, file in zip(names, files, strict=True)}
    deciding = {tensor.name for tensor in shape_inputs(graph)}
    return {
        tensor.name: stored[tensor.name] if tensor.name in deciding else np.zeros(stored[tensor.name].shape, bool)
        for tensor in tosa_core.Model(graph, "numpy").inputs
    }


def graphs(arguments):
    """Each with its name, its inputs if it needs any, and whether it is a whole network."""
    for name, build in networks.NETWORKS.items():
        for batch in arguments.networks or ():
            yield name, f"{name} at batch {batch}", build(batch), None, True
    paths = sorted(
        path for folder in arguments.folders for n in ("model", "test") for path in folder.rglob(f"{n}.tosa")
    )
    for path in paths[:: max(len(paths) // (arguments.sample or len(paths) or 1), 1)][: arguments.sample]:
        try:
            graph = tosa_core.load(path)
            is_static = all(-1 not in each.shape and not each.unranked for each in graph.inputs)
            needs_inputs = not is_static or shape_inputs(graph)
            inputs = stored_inputs(path, graph) if needs_inputs else None
        except tosa_core.ValidationError:
            continue
        yield path.parent.name, str(path.parent), graph, inputs, path.stem == "model"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", nargs="*", type=Path)
    parser.add_argument(
        "--networks", nargs="+", type=int, metavar="BATCH", help="the benchmark networks at these sizes"
    )
    parser.add_argument("--sample", type=int, help="only this many of the folders' graphs, evenly spread")
    parser.add_argument("--arch", nargs="+", default=["sm_80", "sm_90"])
    parser.add_argument("--as-written", action="store_true", help="optimize=False")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    arguments = parser.parse_args()
    compiled = failed = 0
    for name, title, graph, inputs, is_network in graphs(arguments):
        for arch in arguments.arch:
            try:
                problems, launches, share = inspect(name, graph, inputs, arch, arguments, is_network)
            except (tosa_core.ValidationError, tosa_core.UnpredictableError):
                break  # it is meant to be refused, and has no kernels
            except tosa_core.BackendError as error:
                problems, launches, share = [str(error)], 0, ""
            compiled, failed = compiled + launches, failed + bool(problems)
            if problems or is_network:
                print(
                    f"{'FAIL' if problems else 'ok'} {title}, {arch}: {launches} launches{share}", *problems, sep="\n  "
                )
    print(f"{compiled} launches compiled, {failed} failed")
    return int(failed > 0 or not compiled)


if __name__ == "__main__":
    sys.exit(main())
