import itertools
import math

import numpy as np
import pytest

import tosa_core
from tosa_cupy_backend.cuda.plan import APART
from tosa_cupy_backend.runtime import executable, tuning
from tosa_cupy_backend.schedule.members import LINKS

FORCED = dict.fromkeys(LINKS, True)
WIDTHS = (4, 8, 12, 20, 24, 32, 48, 64, 72, 112, 128, 144, 256, 264)


class Layers:
    """Random int8 layers of the kinds that chains are made of."""

    def __init__(self, seed):
        self.b, self.random = tosa_core.Builder(), np.random.default_rng(seed)

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def numbers(self, *shape):
        return self.random.integers(-127, 128, shape)

    def narrowed(self, total, depth):
        scales = self.random.uniform(0.5, 1.5, total.shape[-1]) / 73 / math.sqrt(depth)
        x = self.b.rescale(total, scale=list(scales), output_zp=self.pick(0, -7))
        return self.pick(x, x, self.b.clamp(x, -20, 127), self.b.table(x, self.numbers(256)))

    def window(self, x, size):
        stride, pad = self.pick(1, 1, 2), []
        for side in x.shape[1:3]:
            before = size // 2 if side <= size + 1 or self.pick(0, 1, 1) else 0
            pad += before, (size - side - before) % stride + before // stride * stride
        return {"pad": pad, "stride": stride}

    def conv(self, x, width=None, size=1):
        width, options = width or self.pick(*WIDTHS), self.window(x, size) if size > 1 else {}
        total = self.b.conv2d(x, self.numbers(width, size, size, x.shape[3]), self.numbers(width), 3, **options)
        return self.narrowed(total, size * size * x.shape[3])

    def depthwise(self, x):
        size = self.pick(3, 3, 5, 7)
        weights = self.numbers(size, size, x.shape[3], 1)
        return self.narrowed(self.b.depthwise_conv2d(x, weights, input_zp=-5, **self.window(x, size)), size * size)

    def pool(self, x):
        return self.b.max_pool2d(x, 3, **self.window(x, 3))

    def widened(self, x):
        return self.b.rescale(x, scale=self.random.uniform(200, 300), out="int32")

    def residual(self, x):
        y = self.conv(self.pick(self.conv, self.centred)(x), x.shape[3])
        shortcut = self.pick(x, self.conv(x, x.shape[3]))
        return self.b.rescale(self.b.add(self.widened(y), self.widened(shortcut)), scale=0.003)

    def branches(self, x):
        first = self.conv(x)
        return self.b.concat([x, self.pick(self.conv, self.centred)(first), first][self.pick(0, 1) :], 3)

    def centred(self, x):
        wide, axis = self.widened(x), len(x.shape) - 1
        return self.b.rescale(self.b.sub(wide, self.b.reduce_max(wide, axis)), scale=0.003, output_zp=127)

    def attention(self, x):
        batch, height, width, depth = x.shape
        keys, columns, number = self.pick(16, 40, 48, 128, 160), self.pick(16, 24, 64), self.random.integers(1 << 60)
        right = self.b.transpose(self.b.input(f"keys{number}", "int8", (batch, keys, depth)), (0, 2, 1))
        scores = self.b.matmul(self.b.reshape(x, (batch, height * width, depth)), right, *self.pick((0, 0), (4, -9)))
        values = self.b.input(f"values{number}", "int8", (batch, keys, columns))
        mixed = self.b.matmul(self.centred(self.narrowed(scores, depth)), values, *self.pick((0, 0), (127, 2)))
        return self.b.reshape(self.narrowed(mixed, keys), (batch, height, width, columns))

    def graph(self, largest_side=13, count=5):
        shape = self.pick(1, 2), *self.random.integers(3, largest_side, 2), self.pick(3, *WIDTHS)
        results = [self.conv(self.b.input("x", "int8", shape), size=self.pick(1, 3))]
        for _ in range(count):
            simple = self.conv, self.conv, self.depthwise, self.pool, self.centred
            results.append(self.pick(*simple, self.residual, self.branches, self.attention)(results[-1]))
        return self.b.build(*dict.fromkeys((results[-1], self.pick(*results))))


@pytest.fixture
def with_layouts(monkeypatch):
    """Gives the chains of a plan each size of block in turn."""

    def choose(first):
        def plan(_, planned, device):
            return planned((), (rank % APART for rank in itertools.count(first)))

        monkeypatch.setattr(executable, "tuned", plan)

    return choose


@pytest.mark.parametrize("seed", range(10))
def test_random_layers_are_exact_in_every_size_of_block(cuda, plan_for, agrees, with_layouts, seed):
    plan_for("sm_80" if seed % 3 == 2 else "sm_90")
    with_layouts(seed)
    labels = agrees(Layers(seed).graph(), cuda, fast_paths=FORCED, verify=True, noisy_scratch=True)
    assert any("chained" in label for label in labels)


@pytest.mark.parametrize("rank", range(APART))
def test_a_stem_and_its_pool_are_one_launch_whose_blocks_cross_images(cuda, agrees, with_layouts, rank):
    with_layouts(rank)
    net = Layers(0)
    x = net.b.max_pool2d(net.conv(net.b.input("x", "int8", (3, 21, 23, 3)), 24), 3, stride=2, pad=1)
    (label,) = agrees(net.b.build(net.conv(x, 40)), cuda, fast_paths=FORCED)
    assert label.count("dot") == 2


def test_a_member_can_read_one_part_of_a_concatenation_and_write_another(cuda, agrees):
    net = Layers(0)
    x = net.conv(net.b.input("x", "int8", (1, 4, 4, 16)), 32)
    y = net.conv(x, 32)
    assert agrees(net.b.build(net.conv(y, 16), net.b.concat([x, y], 3)), cuda, fast_paths=FORCED)


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
def test_a_tensor_is_handed_on_though_a_concatenation_leaves_it_unaligned(cuda, plan_for, agrees, arch):
    plan_for(arch)
    net = Layers(0)
    x = net.b.input("x", "int8", (1, 5, 7, 16))
    y = net.conv(x, 128)
    labels = agrees(net.b.build(net.conv(y, 32), net.b.concat([net.conv(x, 3), y], 3)), cuda, fast_paths=FORCED)
    assert any("chained" in label for label in labels)


def test_a_check_is_made_on_rows_that_no_window_reaches(cuda):
    b = tosa_core.Builder()
    x, extra = b.input("x", "int8", (1, 9, 33, 16)), b.input("extra", "int32", (1, 9, 33, 16))
    quotients = b.rescale(b.intdiv(extra, b.conv2d(x, np.ones((16, 1, 1, 16)))), scale=0.01)
    model = tosa_core.compile(
        b.build(b.max_pool2d(b.slice(quotients, (0, 2, 0, 0), (1, 5, 33, 16)), 3)), cuda, fast_paths=FORCED
    )
    values = np.ones(x.shape, np.int8)
    values[0, 8, 32] = 0
    with pytest.raises(tosa_core.UnpredictableError, match="INTDIV"):
        model.run([values, np.ones(x.shape, np.int32)])


def test_batches_of_chains_have_the_bits_of_single_runs(cuda, noise):
    graph = Layers(3).graph(6, 3)
    samples = [noise(graph) for _ in range(17)]
    found = tosa_core.compile(graph, cuda, fast_paths=FORCED).map(samples)
    for outputs, expected in zip(found, map(tosa_core.compile(graph, "numpy").run, samples), strict=True):
        np.testing.assert_equal(dict(outputs), dict(expected))


def test_a_check_in_a_chain_fails_only_for_real_rows(cuda):
    b, ones = tosa_core.Builder(), np.ones((16, 1, 1, 16))
    x, extra = b.input("x", "int8", (1, 3, 7, 16)), b.input("extra", "int32", (1, 3, 7, 16))
    total = b.conv2d(b.rescale(b.conv2d(x, ones), scale=0.01), ones)
    model = tosa_core.compile(b.build(b.intdiv(extra, total)), cuda, fast_paths=FORCED)
    values = np.full(x.shape, 100, np.int8)
    (found,) = model.run([values, np.full(x.shape, 1024, np.int32)]).values()
    assert (found == 4).all() and "chained_products" in model.fast_paths
    values[0, 2, 6] = 0
    with pytest.raises(tosa_core.UnpredictableError, match="INTDIV"):
        model.run([values, np.full(x.shape, 1024, np.int32)])


@pytest.mark.parametrize("fastest", [1, APART])
def test_tuning_chooses_a_layout_or_the_separate_launches(emulator, agrees, monkeypatch, fastest):
    timed = []
    monkeypatch.setenv(tuning.TUNE_VARIABLE, "1")
    monkeypatch.setattr(tuning, "product_seconds", lambda plan, device: [1] * len(plan.products))
    monkeypatch.setattr(tuning, "chain_seconds", lambda plan, _: timed.append(plan) or [abs(len(timed) - 1 - fastest)])
    net = Layers(fastest)
    labels = agrees(net.b.build(net.conv(net.conv(net.b.input("x", "int8", (1, 4, fastest, 16)), 32), 16)), emulator)
    assert labels == [launch.label for launch in timed[fastest].launches.values()]
    assert len(labels) == (2 if fastest == APART else 1)


def test_tuning_by_the_clock_changes_no_result(emulator, agrees, monkeypatch):
    monkeypatch.setenv(tuning.TUNE_VARIABLE, "1")
    net = Layers(0)
    assert agrees(net.b.build(net.conv(net.conv(net.b.input("x", "int8", (1, 2, 4, 8)), 8), 8)), emulator)
