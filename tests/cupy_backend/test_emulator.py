"""The emulator is the only judge without a GPU, so it must notice faults that are planted in the templates."""

import numpy as np
import pytest

import tosa_core
from tosa_core.ir import Buffer, Compilation, Kernel, Program, Store, View, load, plan_arena
from tosa_core.plugin import Options
from tosa_cupy_backend.cards import Card
from tosa_cupy_backend.cuda import plan
from tosa_cupy_backend.cuda.templates import header
from tosa_cupy_backend.devices import emulator as builds
from tosa_cupy_backend.devices.emulated import EmulatedDevice
from tosa_cupy_backend.runtime.runner import Runner


def convolution(size=3, channels=48):
    b = tosa_core.Builder()
    weights = np.random.default_rng(0).integers(-127, 128, (24, size, size, channels))
    return b.build(b.conv2d(b.input("x", "int8", (1, 8, 9, channels)), weights))


def long_rows():
    b = tosa_core.Builder()
    x = b.input("x", "int8", (2, 2048))
    return b.build(b.reduce_max(x, axis=1), b.reduce_min(x, axis=1))


def split():
    return convolution(5, 64)


def unaligned():
    return convolution(3, 3)


def deep():
    return convolution(3, 96)


def chained():
    b, random = tosa_core.Builder(), np.random.default_rng(0)
    x = b.input("x", "int8", (1, 5, 9, 16))
    for shape in ((24, 1, 1, 16), (16, 1, 1, 24)):
        x = b.rescale(b.conv2d(x, random.integers(-127, 128, shape)), scale=0.004)
    return b.build(x)


PATHS = {deep: {"large_tiles": True, "split_k": False}, chained: {"chained_products": True}}
FAULTS = [
    # Barriers and waits
    (convolution, "sm_80", "product", "__syncthreads();  // this stage", "//", "shared memory"),
    (convolution, "sm_80", "product", "AHEAD - 1>", "AHEAD>", "before its copy has been awaited"),
    (
        convolution,
        "sm_80",
        "product",
        "__syncthreads();  // this",
        "if (threadIdx.x) __syncthreads(); //",
        "shared|dead",
    ),
    (convolution, "sm_90", "product", "multiplier.publish();", "", "no proxy fence"),
    (convolution, "sm_90", "multipliers", "begin_wgmma();", "", "needs its fence"),
    (convolution, "sm_90", "multipliers", "await_wgmma<LAG>();", "", "in flight"),
    (deep, "sm_90", "product", "multiplier.drain();", "", "in flight"),
    (deep, "sm_90", "product", " - Multiplier::LAG", "", "before its copy has been awaited|race"),
    (chained, "sm_90", "chain", "row < count ? BYTES : 0", "row < count ? PADDED : 0", "before it is written"),
    (chained, "sm_80", "loaders", "bytes ? PIECE : 0);", "bytes ? PIECE : 0), write_shared(target, 0);", "in flight"),
    (split, "sm_90", "product", "__syncthreads();  // the count", "//", "race"),
    (split, "sm_90", "product", "__syncthreads();  // the whole", "//", "race"),
    (split, "sm_90", "product", "__threadfence();\n  __sync", "__sync", "race"),
    (long_rows, "sm_90", "rows", "__syncthreads();  // every", "//", "shared memory"),
    # Fragments
    (convolution, "sm_80", "multipliers", "(lane() & 8) * 2", "16 - (lane() & 8) * 2", "Not equal"),
    (convolution, "sm_80", "multipliers", "row % 2 * 2 + column % 2", "row % 2 + column % 2 * 2", "Not equal"),
    (convolution, "sm_80", "multipliers", "^ (row * STEP >> 3 & (STEP - 16))", "", "bank conflict"),
    (convolution, "sm_90", "multipliers", "columns + byte / 16", "columns", "Not equal"),
    # Bounds
    (convolution, "sm_80", "product", "row >= end", "row > end", "global write out of bounds"),
    (convolution, "sm_80", "loaders", "Operand::ROWS - 1)", "Operand::ROWS + 9)", "global read out of bounds"),
    (
        convolution,
        "sm_80",
        "product",
        "copy(stage + RIGHT_TILE, step);\n    }",
        "copy(stage + RIGHT_TILE + 128, step);}",
        "shared",
    ),
    (unaligned, "sm_80", "loaders", "(source - skip)", "(source)", "misaligned global access"),
]


@pytest.mark.parametrize(("graph", "arch", "name", "right", "wrong", "symptom"), FAULTS)
def test_a_planted_fault_is_caught(emulator, plan_for, agrees, monkeypatch, graph, arch, name, right, wrong, symptom):
    plan_for(arch)
    assert header(name).count(right) == 1
    monkeypatch.setattr(builds, "header", lambda each: header(each).replace(right, wrong if each == name else right))
    with pytest.raises((tosa_core.BackendError, AssertionError), match=symptom):
        agrees(graph(), emulator, fast_paths=PATHS.get(graph, {}))


@pytest.mark.parametrize(("graph", "arch"), list(dict.fromkeys(fault[:2] for fault in FAULTS)))
def test_the_same_graphs_pass_unharmed_after_a_fault(emulator, plan_for, agrees, graph, arch):
    plan_for(arch)
    assert agrees(graph(), emulator, fast_paths=PATHS.get(graph, {}))


def shifting(device, distance):
    """Runs a kernel of several blocks that copies 512 elements of a buffer to a later place in it."""
    buffer = Buffer(np.dtype(np.int32), 1024)
    source, target = (load(View(buffer, (512,), (1,), start)) for start in (0, distance))
    program = Program([buffer], [buffer], [Kernel((512,), [Store(target, source)])])
    Runner(plan.Plan(program, device.card, Compilation(Options())), device, Options()).start([])


def test_a_block_may_not_read_what_another_writes(emulator, monkeypatch):
    monkeypatch.setattr(Compilation, "finished", lambda *_: None)  # the verifier would refuse this kernel first
    device = EmulatedDevice(Card.named())
    for distance in (0, 512):
        shifting(device, distance)
    with pytest.raises(tosa_core.BackendError, match="that another writes"):
        shifting(device, 511)


def test_a_chain_may_not_put_its_result_where_its_operand_is(emulator, monkeypatch):
    def overlapping(program):
        size, offsets = plan_arena(program)
        return size, dict.fromkeys(offsets, 0)

    monkeypatch.setattr(plan, "plan_arena", overlapping)
    with pytest.raises(tosa_core.BackendError, match="buffers share memory"):
        tosa_core.compile(chained(), emulator, fast_paths=PATHS[chained])


def test_half_precision_conversions_match_numpy(emulator):
    b = tosa_core.Builder()
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    halves = halves[~np.isnan(halves)]
    ties = (halves[1:].astype(np.float32) / 2 + halves[:-1].astype(np.float32) / 2)[np.isfinite(halves[1:])]
    floats = np.concatenate([ties, np.nextafter(ties, 0), np.float32([65519.9, 65520, 1e30, 1e-30])])
    graph = b.build(
        b.cast(b.input("h", "fp16", halves.shape), "fp32"), b.cast(b.input("f", "fp32", floats.shape), "fp16")
    )
    widened, narrowed = tosa_core.run(graph, [halves, floats], emulator).values()
    with np.errstate(over="ignore"):
        assert widened.tobytes() == halves.astype(np.float32).tobytes()
        assert narrowed.tobytes() == floats.astype(np.float16).tobytes()
