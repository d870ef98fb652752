import itertools

import numpy as np
import pytest
from random_layers import Layers

import tosa_core
from tosa_core.ir import Compilation
from tosa_core.plugin import Options
from tosa_cupy_backend.cards import Card
from tosa_cupy_backend.cuda.plan import APART, Plan
from tosa_cupy_backend.devices.gpu import Gpu
from tosa_cupy_backend.runtime import executable, tuning
from tosa_cupy_backend.schedule.members import LINKS
from tosa_cupy_backend.schedule.scheduler import lower_for_card

FORCED = dict.fromkeys(LINKS, True)
SEEDS = 15


@pytest.fixture
def with_layouts(monkeypatch):
    """Gives the chains of a plan each size of block in turn."""
    monkeypatch.setattr(Gpu, "needs_self_test", False)  # it has its own test, and takes long on interpreted cubins

    def choose(first):
        def plan(_, planned, device):
            return planned((), (rank % APART for rank in itertools.count(first)))

        monkeypatch.setattr(executable, "tuned", plan)

    return choose


def arch_for(seed):
    return "sm_80" if seed % 3 == 2 else "sm_90"


def planned(graph, arch):
    card, compilation = Card.named(arch), Compilation(Options(fast_paths=FORCED))
    return Plan(lower_for_card(graph, compilation, card), card, compilation)


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
def test_the_seeds_take_every_kind_of_link_and_chain_inside_a_loop(arch):
    plans = [planned(Layers(seed).graph(), arch) for seed in range(SEEDS) if arch_for(seed) == arch]
    assert {link for plan in plans for chain in plan.chains for link in chain.links} == set(LINKS)
    assert any(chain in plan.guards.of for plan in plans for chain in plan.chains)


@pytest.mark.parametrize(("arch", "kib"), [("sm_80", 163), ("sm_86", 99), ("sm_89", 99), ("sm_90", 227)])
def test_no_layout_takes_more_shared_memory_than_the_card_allows(arch, kib):
    net = Layers(0)
    x = net.b.input("x", "int8", (64, 14, 14, 256))
    plan = planned(net.b.build(net.conv(net.conv(net.conv(x, 256, 3), 1024), 256)), arch)
    assert kib << 9 < max(layout.shared_bytes for chain in plan.chains for layout in chain.layouts) <= kib << 10


@pytest.mark.parametrize("seed", range(SEEDS))
def test_random_layers_are_exact_in_every_size_of_block(cuda, plan_for, agrees, with_layouts, seed):
    plan_for(arch_for(seed))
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
