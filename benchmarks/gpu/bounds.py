"""Bounds from below the time that each benchmark network could take on an H100. It needs no GPU.

    python benchmarks/gpu/bounds.py [NETWORK ...] [--batch 256] [--launches]

One block of each launch runs on the SASS interpreter, which counts its instructions. Four of the card's resources each
set a limit on the launch. A network's bound is the sum of each launch's worst limit. It is not a time: it leaves out
latency, waits and the cost of launching. It needs the `emulate` extra, pyelftools and nvidia-cuda-nvdisasm.
"""

import argparse
import os
import sys
from pathlib import Path
from typing import NamedTuple

import networks
import numpy as np

from tosa_core.ir import Compilation
from tosa_core.plugin import Options
from tosa_core.validation import specialize
from tosa_cupy_backend.cards import Card
from tosa_cupy_backend.cuda.plan import Plan
from tosa_cupy_backend.devices import nvrtc
from tosa_cupy_backend.schedule.scheduler import lower_for_card

sys.path.append(str(Path(__file__).resolve().parents[2] / "tests/tools"))
import sass

CARD = Card.named("sm_90")
CLOCKS_PER_SECOND = 1.755e9 * CARD.multiprocessors
MEMORY_BYTES_PER_SECOND, L2_BYTES_PER_SECOND = 3e12, 7e12
# What one multiprocessor does in a clock. The two integer pipes each take a warp's instruction every other clock.
ISSUES, PIPE_ISSUES, INT8_PRODUCTS = 4, 2, 4096
MMA_SYNC_SHARE = 0.62  # of the tensor cores' peak, which only wgmma reaches
LOGIC_PIPE = {
    *("IADD3", "IABS", "LEA", "LOP3", "PLOP3", "SHF", "SGXT", "PRMT", "I2IP", "MOV", "CS2R"),
    *("ISETP", "SEL", "VIMNMX", "VIMNMX3", "VIADDMNMX"),
}
MULTIPLIER_PIPE = {"IMAD", "IDP"}
WARP, ADDRESS = 32, 1 << 36


class Limits(NamedTuple):
    """The seconds that each resource would need if nothing else held it up."""

    tensor_cores: float
    issue: float
    l2: float
    memory: float


def limits_of(launch, issued):
    """`issued` has the instructions of one block, each with the number of warps that issued it."""

    def total(cost):
        return launch.blocks * sum(cost(instruction) * warps for instruction, warps in issued)

    pipes = total(lambda each: each.opcode in LOGIC_PIPE), total(_multiplier_slots)
    return Limits(
        total(_tensor_core_products) / INT8_PRODUCTS / CLOCKS_PER_SECOND,
        max(total(lambda each: 1) / ISSUES, max(pipes) / PIPE_ISSUES) / CLOCKS_PER_SECOND,
        total(_tile_bytes) / L2_BYTES_PER_SECOND,
        sum(buffer.nbytes for buffer in {each.buffer for each in launch.pointers}) / MEMORY_BYTES_PER_SECOND,
    )


def _multiplier_slots(instruction):
    """A product's high half takes a second turn."""
    return (instruction.opcode in MULTIPLIER_PIPE) * (2 if {"WIDE", "HI"} & set(instruction.modifiers) else 1)


def _tensor_core_products(instruction):
    """One warp's share, at the peak rate. A warp has 16 rows, and an instruction is 32 bytes deep."""
    if instruction.opcode == "IGMMA":
        return 16 * 32 * int(instruction.modifiers[0].split("x")[1])
    return 16 * 32 * 8 / MMA_SYNC_SHARE if instruction.opcode == "IMMA" else 0


def _tile_bytes(instruction):
    """What a warp's `cp.async` fetches. Other loads may be served by L1, and are left out."""
    bits = next((int(each) for each in instruction.modifiers if each in ("64", "128")), 32)
    return WARP * bits // 8 if instruction.opcode == "LDGSTS" else 0


def launch_limits(graph, jobs=1):
    """Each of the graph's launches with its limits."""
    compilation, loader = Compilation(Options()), sass.Loader()
    plan = Plan(lower_for_card(specialize(graph), compilation, CARD), CARD, compilation)
    kernels = {source: loader.load(cubin) for source, cubin in nvrtc.cubins(plan.sources(), CARD.arch, jobs).items()}
    loader.disassemble()
    contents = np.zeros(plan.size, np.uint8)
    for buffer, offset in plan.offsets.items():
        if buffer.data is not None:  # a chain reads the rows of its halo from a constant
            contents[offset : offset + buffer.nbytes] = buffer.data.view(np.uint8)
    memory, issued = sass.Memory(ADDRESS, contents), {}
    for computation, launch in plan.launches.items():
        if launch.source not in issued:
            sizes = launch.blocks // 2, launch.threads, launch.shared_bytes
            arguments = plan.arguments(computation, ADDRESS)
            issued[launch.source] = sass.count_instructions(kernels[launch.source], *sizes, arguments, memory)
        yield launch, limits_of(launch, issued[launch.source])


def _row(limits, name):
    """The sum of each limit over some launches, and then that of the worst, in milliseconds."""
    figures = (*np.sum(limits, 0), np.max(limits, 1).sum())
    return "".join(f"{1e3 * figure:13.3f}" for figure in figures) + f"  {name}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("networks", nargs="*", metavar="NETWORK", help=f"default: {' '.join(networks.NETWORKS)}")
    parser.add_argument("--batch", type=int, default=256)
    parser.add_argument("--launches", action="store_true", help="list each launch too")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    arguments = parser.parse_args()
    if unknown := set(arguments.networks) - set(networks.NETWORKS):
        parser.error(f"no network {', '.join(unknown)}; there are {', '.join(networks.NETWORKS)}")
    print(*(f"{each:>12}" for each in (*Limits._fields, "bound, ms")))
    for name in arguments.networks or networks.NETWORKS:
        found = list(launch_limits(networks.NETWORKS[name](arguments.batch), arguments.jobs))
        for launch, limits in found if arguments.launches else ():
            print(_row([limits], f"  {launch.label}"))
        print(_row([limits for _, limits in found], f"{name}: {len(found)} launches"), flush=True)


if __name__ == "__main__":
    main()
