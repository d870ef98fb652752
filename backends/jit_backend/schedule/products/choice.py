"""Chooses a matrix product's register tile, from an estimate of each one's time."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence

from tosa_core.ir import Compilation, FastPath, Kernel, MatrixProduct
from tosa_jit_backend.schedule.counts import steps
from tosa_jit_backend.schedule.products.compression import Compression
from tosa_jit_backend.schedule.products.crossing import can_cross
from tosa_jit_backend.schedule.products.padding import Padding
from tosa_jit_backend.schedule.products.sparsity import Sparsity
from tosa_jit_backend.schedule.products.tiling import LARGE_PANEL, STEPS_A_MASK, Tiling
from tosa_jit_backend.target import BF16, F32, I8, DotInstruction, Machine

# Rows that are not evenly spaced each take a general register for their address.
MOST_SCATTERED_ROWS = 8
MOST_ROWS = 16
MOST_SHARED_TAPS = 5
SUMS_IN_FLIGHT = 8  # fewer leave the multipliers waiting for results
LARGE_WEIGHTS = 1 << 17
STREAM_TIMES = 1, 0.95, 0.91, 0.9  # to read a byte, with one stream and more
STREAM_VECTORS = SPARE_REGISTERS = 4
# In steps of one vector of a tile: a trip of a plain loop for floats and for integers, and packing such a vector.
LOOP_STEPS, PACKING_STEPS = (2.5, 3.5), 2
COMBINING_STEPS = 2  # trips of a plain loop, to add up a vector's lanes
# For sums in parts: the columns of a vector, the steps to add up its parts, and a share of the time without them.
FEWEST_LANES, FOLDING_STEPS, MOST_PARTS_COST = 4, 4, 0.95
COLD_WEIGHTS = 1 << 14  # more than the first cache holds as floats


def tiling_of(kernel: Kernel, machine: Machine, compilation: Compilation, is_whole: bool = True) -> Tiling | None:
    """None where the template does not apply. A region's stage is not whole: each tile sees another part."""
    plain = _plainest(kernel, machine, compilation)
    if plain is None:
        return None
    right, columns = plain.product.right, kernel.shape[-1]
    # A computed operand that few rows use is not worth packing. Either tiles read it as it lies, or plain loops do.
    is_fresh = right.buffer.data is None and plain.dot.group == 1 and right.buffer.dtype == plain.dot.right
    is_fresh = is_fresh and compilation.wants(FastPath.UNPACKED_OPERAND, plain.has_few_rows)
    if is_fresh and right.strides[-1] == 1 and kernel.reduced[-1] >= plain.lanes:
        compilation.count(FastPath.UNPACKED_OPERAND)
        return None
    widths, size = list(range(1, min(steps(columns, plain.lanes), 8) + 1)), right.compact().size
    is_large = size >= LARGE_WEIGHTS and right.buffer.data is not None
    streams = plain.has_few_rows and compilation.wants(FastPath.SEVERAL_STREAMS, is_large)
    if is_large and compilation.options.shared_constants:
        widths = widths[: machine.registers // 8][-1:]  # it suits any number of rows, so variants pack alike
    elif streams:
        widths = widths[: STREAM_VECTORS if math.prod(kernel.shape[:-1]) == 1 else machine.registers // 8][-1:]
    dividing = [each for each in widths if columns % (each * plain.lanes) == 0]
    is_unpacked = is_whole and is_fresh and right.strides[plain.rank - 1] == 1 and bool(dividing)
    widths = dividing if is_unpacked else widths
    compression = None
    if compilation.wants(FastPath.NARROW_WEIGHTS, plain.has_few_rows and size >= COLD_WEIGHTS):
        compression, widths = _compression(plain, widths, machine)
    can_list = is_whole and not plain.has_few_rows and not compression
    sparsity = Sparsity.of(plain.product, plain.dot, machine, compilation) if can_list else None
    widths = [each for each in widths if sparsity.vectors % each == 0] if sparsity else widths
    sides = [kernel.shape[axis] for axis in plain.product.row_axes] or [1]
    skips_steps = not sparsity and _skips_steps(plain, compilation)
    plain = plain._replace(compression=compression, sparsity=sparsity, skips_steps=skips_steps)
    forms = _forms(plain, sides, is_whole, machine, compilation)
    options = [option for form in forms for option in _sized(form, sides, widths, machine.registers)]
    # Of forced paths that exclude one another, as many as possible are taken.
    forced = {path for path in paths_of(plain) if compilation.forces(path)}
    _, form, rows, vectors = min(options, key=lambda each: (-sum(paths_of(each[1])[path] for path in forced), each[0]))
    best = form._replace(rows=rows, vectors=vectors)
    return best._replace(
        widens_panels=best.can_widen and compilation.wants(FastPath.WIDENED_PANELS, size >= LARGE_WEIGHTS),
        is_unpacked=is_unpacked,
        streams=_streams(best, machine, compilation.options.threads) if streams else 1,
    )


def _plainest(kernel: Kernel, machine: Machine, compilation: Compilation) -> Tiling | None:
    product = MatrixProduct.of(kernel)
    dot = product and machine.dot_for(product.left.buffer.dtype, product.right.buffer.dtype)
    if product is None or dot is None or (dot.accumulator == "i32" and product.dot.bits > 32):
        return None
    lanes = machine.vector_bytes // dot.sum_bytes
    if kernel.reduced[-1] > 1 and product.left.strides[-1] != 1 and (dot.group > 1 or kernel.shape[-1] < lanes):
        return None
    reach = max(product.left.buffer.nbytes, math.prod(kernel.reduced) * 16 * machine.vector_bytes)
    if reach >= 1 << 31 or not compilation.wants(FastPath.ASSEMBLY_LOOP):  # an offset there has 32 bits
        dot = dot._replace(mnemonic=None)
    plain = _in_parts(Tiling(product, dot, lanes), compilation)
    return plain if compilation.wants(FastPath.MATRIX_TEMPLATE, not _is_too_narrow(plain)) else None


def _in_parts(plain: Tiling, compilation: Compilation) -> Tiling:
    """Float columns that would leave lanes idle take two or four each, for neighbours along the depth."""
    left, lanes, columns = plain.product.left, plain.lanes, plain.product.left.shape[plain.rank - 1]
    can = plain.dot.left == F32 and left.strides[-1] == 1 and not plain.has_few_rows
    options = [parts for parts in (2, 4) if can and left.shape[-1] % parts == 0 and lanes // parts >= FEWEST_LANES]

    def cost(parts: int) -> float:
        return steps(columns, lanes // parts) * (plain.depth_steps / parts + FOLDING_STEPS * (parts > 1))

    parts = min(options, key=cost, default=1)
    if parts == 1 or not compilation.wants(FastPath.PARTIAL_SUMS, cost(parts) < MOST_PARTS_COST * cost(1)):
        return plain
    return plain._replace(dot=plain.dot._replace(group=parts, parts=parts), lanes=lanes // parts)


def _is_too_narrow(plain: Tiling) -> bool:
    """A few columns leave most of a tile's lanes idle. Plain loops fill theirs along the depth, or along the pixels."""
    left, right, rank, lanes = plain.product.left, plain.product.right, plain.rank, plain.lanes
    columns, (*outer, run) = left.shape[rank - 1], left.shape[rank:]
    if columns * 2 > lanes or plain.dot.left == BF16:
        return False
    lanes *= plain.dot.parts
    vectors = steps(run, lanes) * math.prod(outer) + COMBINING_STEPS
    if any(left.strides[axis] == 1 and left.shape[axis] >= lanes for axis in plain.product.row_axes):
        vectors = min(vectors, steps(run * math.prod(outer), lanes))
    rows = math.prod(left.shape[axis] for axis in plain.product.row_axes)
    packing = PACKING_STEPS / rows if right.buffer.data is None else 0
    tile_steps = steps(run, plain.dot.group) * math.prod(outer) * (1 + packing)
    tile_steps += FOLDING_STEPS * (plain.dot.parts - 1)
    return columns * vectors * LOOP_STEPS[plain.dot.group > plain.dot.parts] < tile_steps


def _streams(tiling: Tiling, machine: Machine, threads: int) -> int:
    """Memory gives one core more when that reads from several places in turn."""
    panels = steps(tiling.product.left.shape[tiling.rank - 1], tiling.width)
    most = min((machine.registers - SPARE_REGISTERS) // (tiling.rows * tiling.vectors), panels, len(STREAM_TIMES))
    return min(range(1, max(most, 1) + 1), key=lambda n: steps(steps(panels, n), threads) * n * STREAM_TIMES[n - 1])


def _skips_steps(plain: Tiling, compilation: Compilation) -> bool:
    """Attention's weights are mostly zero, and at the same keys for neighbouring queries. A ReLU's zeros are not."""
    left, right = plain.product.left, plain.product.right
    can = plain.dot.accumulator == "i32" and left.strides[-1] == 1 and plain.depth[-1] >= STEPS_A_MASK
    return can and compilation.wants(FastPath.SKIPPED_STEPS, left.buffer.rectified and right.buffer.data is None)


def _compression(plain: Tiling, widths: list[int], machine: Machine) -> tuple[Compression | None, list[int]]:
    """How the weights can be stored, and the widths that suit that. In int4, two vectors share their bytes."""
    compression, even = Compression.of(plain.product.dot.args[1]), [each for each in widths if each % 2 == 0]
    if compression is Compression.INT4:
        return (compression, even) if plain.dot.right == I8 and even else (None, widths)
    return None if compression is Compression.FP16 and not machine.converts_half else compression, widths


def paths_of(form: Tiling) -> dict[FastPath, bool]:
    """Whether it takes each of the fast paths that forms differ in."""
    return {
        FastPath.PAIRED_ROWS: form.dot.rows > 1,
        FastPath.SCATTERED_ROWS: form.scattered,
        FastPath.CROSSED_PRODUCT: form.crossed,
        FastPath.SHARED_TAPS: form.shared_taps > 1,
        FastPath.SKIPPED_PADDING: form.padding is not None,
    }


def _forms(
    plain: Tiling, sides: Sequence[int], is_whole: bool, machine: Machine, compilation: Compilation
) -> Iterator[Tiling]:
    """Each way to go over the rows and the depth."""
    product, dot = plain.product, plain.dot
    is_assembly = dot.mnemonic is not None and not plain.has_few_rows and not plain.compression
    paired = [each for each in machine.dots_for(dot.left, product.right.buffer.dtype) if each.rows > 1]
    for each, scattered, crossed, taps, padding in itertools.product(
        (dot, *paired),
        {False, len(sides) > 1},
        {False, is_assembly and not dot.accumulates and can_cross(product)},
        {1, _sliding_taps(product, dot) if is_assembly else 1},
        dict.fromkeys((None, Padding.of(product) if is_whole else None)),
    ):
        form = plain._replace(dot=each, scattered=scattered, crossed=crossed, shared_taps=taps, padding=padding)
        needs_image_rows = taps > 1 or padding is not None
        is_allowed = all(compilation.wants(path) for path, is_used in paths_of(form).items() if is_used)
        is_plain = taps == 1 and not crossed and each is dot
        if is_allowed and not (needs_image_rows and (scattered or crossed)) and (is_plain or not plain.skips_steps):
            yield form


def _sliding_taps(product: MatrixProduct, dot: DotInstruction) -> int:
    """How many pixels the last reduced axis runs over, if the next row of a tile starts one pixel on. Otherwise 1."""
    run, pixel = product.left.shape[-1], product.left.strides[product.row_axes[-1]]
    slides = product.left.strides[-1] == 1 and pixel > 0 and run % pixel == 0 and pixel % dot.group == 0
    return run // pixel if slides and run // pixel <= MOST_SHARED_TAPS else 1


def _sized(
    form: Tiling, sides: Sequence[int], widths: Sequence[int], registers: int
) -> Iterator[tuple[float, Tiling, int, int]]:
    """The cost, in plain multiply-adds of a vector, with each number of rows and of vectors that the registers hold."""
    dot, crossed, taps, depth_steps = form.dot, form.crossed, form.shared_taps, form.depth_steps
    side, most = (math.prod(sides), MOST_SCATTERED_ROWS) if form.scattered else (sides[-1], MOST_ROWS)
    columns = form.product.left.shape[form.rank - 1]
    for rows in range(dot.rows, min(side, most) + 1, dot.rows):
        tiles = math.prod(sides) // side * steps(side, rows)
        only_overlaps_more = rows > dot.rows and steps(side, rows - dot.rows) == steps(side, rows)
        if only_overlaps_more and rows > SUMS_IN_FLIGHT // widths[-1]:
            continue
        if form.sparsity:  # lists skip the padding in any case, but repeat the rows in which tiles overlap
            share = tiles * rows / math.prod(sides)
        else:
            share = _share_of_products(form._replace(rows=rows), sides) if form.padding else 1
        for vectors in widths:
            products, weights = rows * vectors, vectors * dot.rows
            held = weights * taps if rows > 1 or crossed else 0
            if products + (held + 2 - dot.accumulates << crossed) > registers:
                break
            loads = weights + (rows if taps == 1 else (rows - 1) / taps + 1.5)
            if crossed:
                step = 0.85 * products + 0.32 * loads + 0.8
            elif dot.accumulates:
                step = max(products, 1.2 * loads, SUMS_IN_FLIGHT) + 0.15 * loads + 0.3
            else:
                step = max(products + 0.27 * loads, 1.2 * loads) + 0.8
            # A panel shares the second cache with the next one, and with a block of rows.
            panel = depth_steps * vectors * form.lanes * dot.sum_bytes
            step *= share * (1 + 0.05 * math.sqrt(max(panel / LARGE_PANEL - 1, 0)))
            # Vectors are narrowed two or four at a time, and the next tile can start during a short epilogue.
            results = products + 0.5 * rows * (vectors % 2)
            each_result = 2.5 + products / 14 + 0.5 * crossed + 0.5 * (form.lanes == 16 and vectors % 4 > 0)
            setup = 12 + rows * form.scattered + each_result * results
            row_terms = rows * (6 + depth_steps / 12) if crossed else 0
            cost = tiles * (steps(columns, vectors * form.lanes) * (step * depth_steps + setup) + row_terms)
            yield cost, form, rows, vectors


def _share_of_products(tiling: Tiling, sides: Sequence[int]) -> float:
    """That are left without those with the padding. A loop of varying length costs about a hundredth."""
    assert tiling.padding is not None
    taps, ends, real = tiling.depth[0], {0, sides[-2] - 1}, tiling.real_pixels
    down = 1 - sum(taps - tiling.padding.real_taps(row, taps) for row in ends) / (taps * sides[-2])
    pixels = [row + tap for row in range(tiling.rows) for tap in range(tiling.shared_taps)]
    return down * sum(pixel in real for pixel in pixels) / len(pixels) + 0.01
