"""Every fast path is forced, and crossed with every kind of epilogue and of consumer."""

import dataclasses

import numpy as np
import pytest

import tosa_core
from tests.tools.machines import imitation
from tosa_core import Builder, DType
from tosa_core.ir import FastPath
from tosa_jit_backend import JitBackend
from tosa_jit_backend.target import Machine

HOST = Machine.host()
WIDE = frozenset(name for name in HOST.features if name.startswith(("avx512", "avxvnni")))
AVX2 = dataclasses.replace(HOST, features=HOST.features - WIDE, absent=HOST.absent | WIDE)
IMITATED = {"bf16": "avx512-bf16", "i8mm": "arm-i8mm"}  # CPUs that few machines have
SHAPE = (1, 4, 8, 32)  # of nearly every producer's result
rng = np.random.default_rng(0)


def weights(x, *shape):
    if x.dtype.is_float:
        return rng.standard_normal(shape) / np.sqrt(np.prod(shape[1:]))
    return rng.integers(-127, 128, shape)


def image(b, dtype, *shape):
    return b.input(f"x{rng.integers(1 << 60)}", dtype, shape or SHAPE)


def convolution(dtype, taps=3, depth=16):
    def make(b):
        x = image(b, dtype, 1, 4, 8, depth)
        bias = rng.integers(-999, 999, 32) * (0.001 if x.dtype.is_float else 1)
        return b.conv2d(x, weights(x, 32, taps, taps, depth), bias, pad=taps // 2, input_zp=5 * (dtype == "int8"))

    return make


def after_relu(b):
    x = image(b, "int8", 1, 4, 8, 16)
    return b.conv2d(x, weights(x, 32, 3, 3, 16), rng.integers(-999, 999, 32), pad=1, input_zp=-128)


def mostly_zero(b, *shape):
    return b.table(image(b, "int8", *shape), np.where(np.arange(256) % 23, -100, np.arange(256) // 2))


def sparse_convolution(b):
    x = mostly_zero(b, 1, 4, 8, 64)
    return b.conv2d(x, weights(x, 64, 3, 3, 64), rng.integers(-999, 999, 64), pad=1, input_zp=-100)


def sparse_attention(b):
    return b.reshape(b.matmul(mostly_zero(b, 2, 16, 301), image(b, "int8", 2, 301, 32), -100, 3), SHAPE)


def one_row(dtype):
    def make(b):
        x = image(b, dtype, 1, 1, 1, 80)
        return b.reshape(b.conv2d(x, weights(x, 1024, 1, 1, 80), rng.integers(-9, 9, 1024)), SHAPE)

    return make


def large_depthwise(b):
    x = image(b, "fp32")
    return b.depthwise_conv2d(x, weights(x, 5, 4, 32, 1), pad=(2, 2, 1, 2))


def dilated(dtype):
    def make(b):
        x = image(b, dtype, 1, 4, 8, 16)
        return b.conv2d(x, weights(x, 32, 3, 5, 16), pad=(5, 5, 8, 8), dilation=(5, 4), input_zp=5 * (dtype == "int8"))

    return make


def overhanging_depthwise(b):
    x = image(b, "int8")
    return b.depthwise_conv2d(x, weights(x, 9, 3, 32, 1), pad=(6, 2, 1, 1), input_zp=-3, weight_zp=2)


def upsampled(dtype):
    def make(b):
        x = image(b, dtype, 1, 2, 4, 16)
        return b.transpose_conv2d(x, weights(x, 32, 2, 2, 16), rng.integers(-9, 9, 32), stride=2)

    return make


def upsampled_to_few_channels(dtype):
    def make(b):
        x, zero_point = image(b, dtype, 1, 2, 4, 16), 5 * (dtype == "int8")
        w, bias = weights(x, 3, 4, 6, 16), rng.integers(-9, 9, 3)
        return b.transpose_conv2d(x, w, bias, zero_point, stride=2, out_pad=(-1, -1, -3, -1))

    return make


def time_steps(dtype):
    def make(b):
        x = image(b, dtype, 1, 4, 8, 16)
        shared = b.constant(weights(x, 32, 1, 1, 16), dtype)
        rows = (b.slice(x, (0, row, 0, 0), (1, 1, 8, 16)) for row in (2, 0, 3, 1))
        return b.concat([b.conv2d(row, shared, rng.integers(-9, 9, 32), 5 * (dtype == "int8")) for row in rows], 1)

    return make


def grouped(dtype, groups):
    def make(b):
        x, depth, zero_point = image(b, dtype), 32 // groups, 5 * (dtype == "int8")
        parts = (b.slice(x, (0, 0, 0, first), (1, 4, 8, depth)) for first in range(0, 32, depth))
        layers = ((part, weights(x, depth, 3, 3, depth), rng.integers(-9, 9, depth), zero_point) for part in parts)
        return b.concat([b.conv2d(*layer, pad=1) for layer in layers], 3)

    return make


def depthwise(multiplier):
    def make(b):
        x = image(b, "int8", 1, 4, 8, 32 // multiplier)
        return b.depthwise_conv2d(x, weights(x, 3, 3, 32 // multiplier, multiplier), pad=1, input_zp=-3)

    return make


def widened(b, x):
    return b.rescale(x, scale=rng.uniform(300, 500), out="int32", input_zp=7)


def quantised_sum(b):
    return b.add(widened(b, image(b, "int8")), widened(b, image(b, "int8")))


def rescaled_twice(b):
    return b.add(b.cast(b.rescale(widened(b, image(b, "int8")), scale=0.001), "int32"), image(b, "int32"))


def padded(b):
    x = b.max_pool2d(image(b, "fp32", 1, 4, 8, 32), 3)
    return b.add(b.pad(x, (0, 0, 1, 1, 1, 1, 0, 0)), b.reduce_sum(b.reduce_sum(x, 1), 2))


def cube(b):
    x = b.cast(image(b, "int8"), "int32")
    return b.intdiv(b.mul(b.mul(x, x), x), 37)


def lookup(b):
    return b.add(b.cast(b.table(image(b, "int8"), rng.integers(-128, 128, 256)), "int32"), image(b, "int32"))


def row_sums(dtype, width=12):
    def make(b):
        x = image(b, dtype, 1024, width)
        return b.reshape(b.reduce_sum(x if x.dtype.is_float else widened(b, x), 1), SHAPE)

    return make


def byte_sums(b):
    x = b.rescale(image(b, "int8", 1024, 150), scale=1.0, out="int32", input_zp=7)
    return b.reshape(b.reduce_sum(x, 1), SHAPE)


def softmax(b):
    x = image(b, "fp32")
    x = b.exp(b.sub(x, b.reduce_max(x, 3)))
    return b.mul(x, b.reciprocal(b.reduce_sum(x, 3)))


def centred(b):
    x = widened(b, image(b, "int8"))
    return b.sub(x, b.reduce_max(x, 3))


def computed_product(b):
    return b.reshape(b.matmul(image(b, "int8", 2, 16, 40), image(b, "int8", 2, 40, 32), 3, -2), SHAPE)


def by_heads(b):
    heads = b.reshape(b.transpose(image(b, "int8", 2, 8, 2, 32), (0, 2, 1, 3)), (4, 8, 32))
    return b.reshape(b.matmul(heads, weights(heads, 4, 32, 32)), SHAPE)


def queries_by_keys(b):
    x = image(b, "int8", 32, 1, 1, 16)
    sums = (b.conv2d(x, weights(x, 32, 1, 1, 16), rng.integers(-999, 999, 32), 5) for _ in range(2))
    queries, keys = (b.reshape(b.rescale(y, scale=rng.uniform(0.5, 2) / 1000), (1, 32, 32)) for y in sums)
    return b.reshape(b.matmul(queries, b.transpose(keys, (0, 2, 1))), SHAPE)


def narrowed(b, y):
    return b.rescale(y, scale=0.001, output_zp=-3)


def pointwise_after(first):
    def make(b):
        y = narrowed(b, first(b))
        return b.conv2d(y, weights(y, 32, 1, 1, 32), rng.integers(-999, 999, 32), -3)

    return make


def depthwise_after(b):
    y = narrowed(b, POINTWISE(b))
    return b.depthwise_conv2d(y, weights(y, 3, 3, 32, 1), pad=1, input_zp=-3)


def integer_attention(b):
    scores = b.matmul(image(b, "int8", 2, 16, 32), image(b, "int8", 2, 32, 48), 3, -2)
    scores = b.rescale(b.sub(scores, b.reduce_max(scores, 2)), scale=0.002)
    return b.reshape(b.matmul(scores, image(b, "int8", 2, 48, 32), 5, 1), SHAPE)


def transposed(*sides):
    return lambda b: b.reshape(widened(b, b.transpose(image(b, "int8", *sides), (1, 0))), SHAPE)


def resized(b):
    return b.resize(image(b, "int8", 1, 2, 4, 32), [(16, 8), (16, 8)], (0, 0), (8, 8), "BILINEAR")


def scattered(b):
    rows = b.reshape(quantised_sum(b), (1, 32, 32))
    carried = b.while_loop(
        [0, rows],
        lambda i, _: b.greater(3, i),
        lambda i, x: (b.add(i, 1), b.scatter(x, b.reshape(i, (1, 1)), rng.integers(-999, 999, (1, 1, 32)))),
    )
    return b.reshape(carried[1], SHAPE)


def narrow_product(values, dtype):
    def make(b):
        x = image(b, dtype, 1, 4, 8, 40)
        return b.conv2d(x, rng.choice(values, (32, 1, 1, 40)))

    return make


def few_columns(count, dtype="int8"):
    def make(b):
        x = image(b, dtype, 1, 4, 8, 8)
        bias = rng.integers(-999, 999, count) * (0.001 if x.dtype.is_float else 1)
        return b.conv2d(x, weights(x, count, 3, 3, 8), bias, pad=1, input_zp=5 * (dtype == "int8"))

    return make


def wide_product(b):
    return b.reshape(
        b.rescale(b.matmul(image(b, "int16", 2, 16, 3), image(b, "int16", 2, 3, 32)), scale=2**-16, out="int32"), SHAPE
    )


def attention(dtype):
    def make(b):
        scores = b.matmul(image(b, dtype, 2, 16, 8), image(b, dtype, 2, 8, 20))
        if dtype == "fp32":
            scores = b.exp(b.sub(scores, b.reduce_max(scores, 2)))
        else:
            scores = b.rescale(b.sub(scores, b.reduce_max(scores, 2)), scale=0.002)
        return b.reshape(b.matmul(scores, image(b, dtype, 2, 20, 32)), SHAPE)

    return make


def squares(b):
    x = b.cast(image(b, "int8"), "int32")
    x = b.mul(x, x)
    return b.sub(x, b.reduce_max(x, 3))


def word_lookup(b):
    return b.table(image(b, "int16"), b.constant(rng.integers(-999, 999, 513), "int16"))


def shuffled_pixels(b):
    x = b.transpose(image(b, "int8", 4, 32, 2, 2, 2), (0, 2, 1, 3, 4))
    return b.reshape(widened(b, x), SHAPE)


def scaled_rows(b):
    x = b.cast(image(b, "int8", 16, 64), "int32")
    y = b.rescale(b.mul(x, b.cast(b.reduce_max(image(b, "int8", 16, 3), 1), "int32")), scale=0.01, output_zp=3)
    return b.reshape(widened(b, y), SHAPE)


def few_queries(keys_first):
    def make(b):
        keys = image(b, "fp32", 2, *((256, 40) if keys_first else (40, 256)))
        keys = b.transpose(keys, (0, 2, 1)) if keys_first else keys
        return b.reshape(b.matmul(image(b, "fp32", 2, 2, 40), keys), SHAPE)

    return make


def bf16_product(b):
    return b.reshape(b.matmul(image(b, "bf16", 2, 16, 6), image(b, "bf16", 2, 6, 32)), SHAPE)


def narrow_depthwise(b):
    x = image(b, "int8", 1, 4, 8, 4)
    return b.depthwise_conv2d(x, weights(x, 3, 3, 4, 1), rng.integers(-999, 999, 4), pad=1, input_zp=-3)


def positions(b):
    return b.reshape(b.argmax(image(b, "int8", 1024, 21), 1), SHAPE)


def rescaled(b, y):
    return b.rescale(
        y, scale=rng.uniform(0.5, 2, y.shape[3]) / (1 << 20 if y.dtype is DType.INT48 else 1000), output_zp=-5
    )


def with_constants(b, y):
    y = b.rescale(y, scale=2**-12, out="int32") if y.dtype is DType.INT48 else y
    rows, columns = (
        b.constant(rng.integers(-99, 99, shape), y.dtype) for shape in ((1, 4, 1, y.shape[3]), (1, 1, 8, 1))
    )
    return b.add(b.add(y, rows), columns)


def masked(b, y):
    return b.select(b.constant(np.tri(4, 8, dtype=bool)[None, :, :, None]), y, 0)


# Each has a form for integers and a form for floats.
EPILOGUES = {
    "nothing": (lambda b, y: with_constants(b, y) if y.dtype is DType.INT48 else y, lambda b, y: y),
    "clamp": (lambda b, y: b.clamp(rescaled(b, y), -5, 100), lambda b, y: b.clamp(y, 0, 6)),
    "activation": (
        lambda b, y: b.table(rescaled(b, y), rng.integers(-128, 128, 256)),
        lambda b, y: b.mul(y, b.sigmoid(y)),
    ),
    "constants": (with_constants, with_constants),
    "mask": (lambda b, y: masked(b, rescaled(b, y)), masked),
    "residual": (
        lambda b, y: b.rescale(b.add(widened(b, rescaled(b, y)), widened(b, image(b, "int8", *y.shape))), scale=0.002),
        lambda b, y: b.add(y, image(b, "fp32", *y.shape)),
    ),
    "require": (
        lambda b, y: b.add(with_constants(b, y), image(b, "int32", *y.shape)),
        lambda b, y: b.pow(b.clamp(y, 1, 2, "IGNORE"), b.abs(b.clamp(image(b, "fp32", *y.shape), -2, 2, "IGNORE"))),
    ),
    "conversion": (lambda b, y: b.cast(rescaled(b, y), "fp32"), lambda b, y: b.cast(y, "fp16")),
}


def window(b, y):
    if y.dtype is DType.INT32:
        return b.pad(y, (0, 0, 1, 1, 1, 1, 0, 0), 3)
    return b.conv2d(y, weights(y, 8, 3, 3, y.shape[3]), pad=1)


CONSUMERS = [
    lambda b, y: [y],
    lambda b, y: [y, b.reverse(y, 2)],
    lambda b, y: [window(b, y)],
    lambda b, y: [b.concat([image(b, y.dtype), y], 3)],
    lambda b, y: [b.transpose(y, (0, 3, 1, 2))],
    lambda b, y: [b.slice(y, (0, 1, 2, 1), (1, 2, 5, y.shape[3] - 1))],
    lambda b, y: [b.reduce_max(y, 2)],
    lambda b, y: b.cond_if(image(b, "bool", 1), [y], lambda x: b.reverse(x, 1), b.identity),
]

INT8, FP32, POINTWISE = convolution("int8"), convolution("fp32"), convolution("int8", 1, 144)
# For each path: where it runs, the layer that invites it, and any other paths that must be forced with it.
CASES = {
    FastPath.FUSION: [("numpy", INT8), ("numpy", FP32)],
    FastPath.FUSED_PARTS: [("jit", upsampled("int8")), ("numpy", upsampled("fp32")), ("cuda", upsampled("int8"))],
    FastPath.PLACEMENT: [("numpy", padded)],
    FastPath.LINE_FIT: [("jit", rescaled_twice)],
    FastPath.TABLE: [("jit", cube)],
    FastPath.IN_PLACE: [("jit", scattered)],
    FastPath.TIME_STEPS: [
        (where, time_steps(dtype)) for where, dtype in (("jit", "int8"), ("numpy", "fp32"), ("cuda", "int8"))
    ],
    FastPath.NARROW_BUFFERS: [("jit", squares), ("numpy", squares), ("cuda", squares)],
    FastPath.PACKED_POSITION: [("jit", positions), ("cuda", positions)],
    FastPath.RESIZE_PHASES: [("jit", resized)],
    FastPath.JOINED_PHASES: [(where, upsampled_to_few_channels("int8")) for where in ("jit", "numpy", "cuda")],
    FastPath.JOINED_GROUPS: [
        *((where, grouped("int8", 8)) for where in ("jit", "avx2", "numpy", "cuda")),
        *((where, grouped("fp32", 4)) for where in ("jit", "cuda")),
    ],
    FastPath.SEPARABLE_POOL: [
        ("jit", lambda b: b.max_pool2d(image(b, "fp32", 1, 9, 19, 32), (3, 5), 2)),
        ("jit", lambda b: b.avg_pool2d(image(b, "fp32"), kernel=(3, 5), stride=1, pad=(1, 1, 2, 2))),
    ],
    FastPath.TRIMMED_WINDOWS: [
        *((where, dilated(dtype)) for where, dtype in (("jit", "int8"), ("numpy", "fp32"), ("cuda", "int8"))),
        ("jit", overhanging_depthwise),
    ],
    FastPath.SPLIT_BYTES: [("jit", wide_product)],
    FastPath.ROW_BLOCKS: [("jit", attention("fp32")), ("jit", attention("int8"))],
    FastPath.GROUPED_PIXELS: [("jit", few_columns(2)), ("jit", narrow_depthwise)],
    FastPath.ROW_TABLE: [("jit", scaled_rows), ("avx2", scaled_rows)],
    FastPath.BYTE_SUMS: [("x86", byte_sums), ("avx2", byte_sums)],
    FastPath.DEPTHWISE_BYTES: [("vnni", depthwise(1))],
    FastPath.UNPACKED_OPERAND: [("jit", few_queries(True)), ("jit", few_queries(False))],
    FastPath.PARTIAL_SUMS: [
        ("avx512", few_columns(3, "fp32"), FastPath.SHARED_TAPS, FastPath.SKIPPED_PADDING),
        ("avx512", few_columns(22, "fp32")),
        ("avx512", grouped("fp32", 8)),
        ("avx2", few_columns(4, "fp32")),
    ],
    FastPath.BF16_PRODUCT: [("bf16", bf16_product)],
    FastPath.PAIRED_ROWS: [("i8mm", INT8), ("i8mm", computed_product)],
    FastPath.SKIPPED_PADDING: [
        ("jit", FP32),
        ("x86", FP32, FastPath.SHARED_TAPS),
        ("x86", after_relu, FastPath.SHARED_TAPS),
    ],
    FastPath.SKIPPED_STEPS: [("jit", sparse_attention), ("avx2", sparse_attention), ("i8mm", sparse_attention)],
    FastPath.SPARSE_ROWS: [("x86", sparse_convolution), ("avx2", sparse_convolution, FastPath.CROSSED_PRODUCT)],
    FastPath.SEVERAL_STREAMS: [("jit", one_row("int8")), ("jit", one_row("fp32")), ("avx2", one_row("int8"))],
    FastPath.WINDOW_ROWS: [("jit", large_depthwise)],
    FastPath.STAGED_TRANSPOSE: [("jit", transposed(32, 32)), ("jit", transposed(256, 4))],
    FastPath.SHARED_TAPS: [("x86", INT8), ("x86", FP32), ("avx2", INT8)],
    FastPath.NARROW_WEIGHTS: [
        ("jit", narrow_product([0.5, -0.15625, 2.0**-30], "fp32")),
        ("x86", narrow_product([0.5, -1023 / 4096, 2.0**-20], "fp32")),
        ("vnni", narrow_product(range(-8, 8), "int8")),
    ],
    FastPath.COMBINED_ROWS: [("jit", row_sums("fp32", 70)), ("jit", row_sums("int8", 70))],
    FastPath.WORD_COPY: [("vnni", queries_by_keys)],
    FastPath.FLAT_LANES: [("jit", shuffled_pixels)],
    FastPath.WORD_TABLE: [("avx512", word_lookup)],
    FastPath.REPEATED_CHANNELS: [("jit", depthwise(2))],
    FastPath.BLENDED_ROWS: [("jit", resized)],
    FastPath.MATRIX_TEMPLATE: [("jit", FP32), ("jit", computed_product), ("cuda", FP32), ("cuda", INT8)],
    FastPath.UNROLLED_WINDOWS: [("jit", lambda b: b.max_pool2d(image(b, "fp32"), 3, pad=1)), ("cuda", depthwise(1))],
    FastPath.DEPTHWISE_TEMPLATE: [("x86", depthwise(1)), ("avx2", depthwise(1)), ("cuda", depthwise(1))],
    FastPath.WINOGRAD: [("jit", INT8)],
    FastPath.FLOAT_WINOGRAD: [("jit", FP32)],
    FastPath.BANDS: [("jit", INT8, FastPath.WINOGRAD), ("jit", FP32, FastPath.FLOAT_WINOGRAD)],
    FastPath.CUT_SUMS: [("jit", convolution("int16", 1, 1280))],
    FastPath.CROSSED_PRODUCT: [("avx2", convolution("int8", 5, 4))],
    FastPath.SCATTERED_ROWS: [("jit", INT8)],
    FastPath.WIDENED_PANELS: [("avx2", POINTWISE)],
    FastPath.ASSEMBLY_LOOP: [("x86", POINTWISE)],
    FastPath.UNROLLED_EPILOGUE: [("jit", INT8)],
    FastPath.JOINED_EPILOGUE: [("jit", few_columns(6)), ("jit", few_columns(22)), ("avx2", few_columns(22))],
    FastPath.SEPARATE_EPILOGUE: [("jit", INT8), ("jit", row_sums("fp32"))],
    FastPath.FLOAT_RESCALE: [("jit", POINTWISE)],
    FastPath.ONE_STEP_RESCALE: [("jit", INT8), ("jit", depthwise(1))],
    FastPath.SATURATION: [("jit", row_sums("int8"))],
    FastPath.PACK_ORDER: [("avx2", POINTWISE)],
    FastPath.BYTE_TABLE: [("jit", lookup), ("avx2", lookup)],
    FastPath.INTERLEAVED_STORE: [("jit", transposed(4, 256))],
    FastPath.SHARED_CODE: [("jit", FP32)],
    FastPath.BORROWED_ARRAYS: [("jit", POINTWISE)],
    FastPath.THREADS: [("jit", INT8, FastPath.WINOGRAD, FastPath.BANDS)],
    FastPath.WGMMA: [("cuda", INT8)],
    FastPath.SPLIT_K: [("cuda", POINTWISE)],
    FastPath.SPLIT_REDUCTION: [("cuda", row_sums("int8"))],
    FastPath.ROW_TEMPLATE: [("cuda", row_sums("fp32"))],
    FastPath.JOINED_ROWS: [("cuda", softmax), ("cuda", centred)],
    FastPath.TRANSPOSED_OPERAND: [("cuda", computed_product)],
    FastPath.FOLDED_ZERO_POINTS: [("cuda", computed_product)],
    FastPath.FOLDED_COPY: [("cuda", by_heads)],
    FastPath.JOINED_PRODUCTS: [("cuda", queries_by_keys)],
    FastPath.LARGE_TILES: [("cuda", POINTWISE, FastPath.WGMMA)],
    FastPath.TRANSPOSED_TILES: [("cuda", computed_product)],
    FastPath.CHAINED_PRODUCTS: [("cuda", pointwise_after(INT8))],
    FastPath.CHAINED_WINDOWS: [("cuda", pointwise_after(depthwise(1)))],
    FastPath.CHAINED_ROWS: [("cuda", integer_attention)],
    FastPath.CHAINED_HALOS: [("cuda", depthwise_after)],
    FastPath.GUARDED_LAUNCHES: [("cuda", scattered)],
    FastPath.TILED_TRANSPOSE: [
        ("jit", transposed(32, 32)),
        ("jit", row_sums("fp32", 21)),
        ("cuda", transposed(32, 32)),
    ],
}
# Some apply only before an epilogue that narrows its result.
FITTING_EPILOGUES = dict.fromkeys((FastPath.FLOAT_RESCALE, FastPath.SATURATION, FastPath.PACK_ORDER), 2)
FITTING_EPILOGUES[FastPath.ONE_STEP_RESCALE] = 2
FITTING_EPILOGUES[FastPath.FUSED_PARTS] = 5  # its other operands must be constants
FITTING_EPILOGUES[FastPath.JOINED_EPILOGUE] = 4  # nor may it have checks, and AVX2 needs it only for narrow results
# Some CPUs would choose it for these layers, and so take them away from the path under test.
WITHOUT_WINOGRAD = {FastPath.WINOGRAD: False, FastPath.FLOAT_WINOGRAD: False}
ROWS = [
    pytest.param(path, where, producer, others, id=f"{path}-{where}-{number}")
    for path, cases in CASES.items()
    for number, (where, producer, *others) in enumerate(cases)
]


def backend_for(where):
    if where in IMITATED:
        return JitBackend(imitation(IMITATED[where]))
    needs = {"x86": {"avx2"}, "avx2": {"avx2"}, "avx512": {"avx512bw"}, "vnni": {"avx512vnni", "avxvnni", "dotprod"}}
    if where in needs and needs[where].isdisjoint(HOST.features):
        pytest.skip("this CPU lacks the path's instructions")
    if where == "cuda" and tosa_core.backends()["cupy"].available:
        return "cupy"
    if where == "cuda" and not (info := tosa_core.backends()["cupy-emulated"]).available:
        pytest.skip(f"cupy-emulated is unavailable: {info.reason}")
    return {"avx2": JitBackend(AVX2), "cuda": "cupy-emulated"}.get(where, "jit" if where in needs else where)


def sample(graph, with_nan):
    arrays = []
    for tensor in graph.inputs:
        if tensor.dtype.is_float:
            arrays.append(rng.standard_normal(tensor.shape).astype(tensor.dtype.numpy))
            arrays[-1].flat[77] = np.nan if with_nan else 1
        else:
            low, high = (0, 1) if tensor.dtype is DType.BOOL else np.clip(tensor.dtype.limits, -32768, 32767)
            arrays.append(rng.integers(low, high, tensor.shape, endpoint=True).astype(tensor.dtype.numpy))
    return arrays


def uses_while_right(backend, producer, epilogue, consumers, settings):
    b, outputs = Builder(), []
    for consumer in consumers:
        y = producer(b)
        outputs += consumer(b, epilogue[y.dtype.is_float](b, y))
    graph = b.build(*outputs)
    model = tosa_core.compile(graph, backend, fast_paths=settings, threads=2, noisy_scratch=True)
    baseline = tosa_core.compile(graph, "numpy", optimize=False)
    for with_nan in (False, True, False):
        inputs = sample(graph, with_nan)
        for got, expected in zip(model.run(inputs).values(), baseline.run(inputs).values(), strict=True):
            if expected.dtype.kind == "f":
                scale = np.nanmax(np.abs(expected), initial=1) * (4e-3 if expected.dtype == np.float16 else 2e-5)
                np.testing.assert_allclose(got, expected, rtol=0, atol=scale)
            else:
                np.testing.assert_array_equal(got, expected)
    return model.fast_paths


@pytest.fixture(autouse=True)
def _seeded():
    rng.bit_generator.state = np.random.default_rng(0).bit_generator.state


def test_every_path_has_a_case_and_a_line_in_the_manual(request):
    page = (request.config.rootpath / "docs/fast-paths.md").read_text()
    assert set(CASES) == set(FastPath) == {path for path in FastPath if f"`{path}`" in page}


@pytest.mark.parametrize(("path", "where", "producer", "others"), ROWS)
def test_a_forced_path_fires_and_is_right_before_every_epilogue_and_consumer(path, where, producer, others):
    backend, settings = backend_for(where), WITHOUT_WINOGRAD | dict.fromkeys((path, *others), True)
    uses = [uses_while_right(backend, producer, each, CONSUMERS, settings) for each in EPILOGUES.values()]
    assert sum(path in each for each in uses) >= FITTING_EPILOGUES.get(path, len(EPILOGUES))


@pytest.mark.parametrize(("path", "where", "producer", "others"), ROWS)
def test_a_path_that_is_switched_off_is_not_taken(path, where, producer, others):
    settings = dict.fromkeys(others, True) | {path: False}
    assert path not in uses_while_right(backend_for(where), producer, EPILOGUES["clamp"], CONSUMERS[:4], settings)


def test_an_unknown_name_is_refused():
    b = Builder()
    with pytest.raises(tosa_core.InputError, match="no fast path 'winogrd'; there are fusion"):
        tosa_core.compile(b.build(b.abs(b.input("x", "int32"))), fast_paths={"winogrd": False})
