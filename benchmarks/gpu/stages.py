"""One stage of `run.py`, which prints a line of JSON for each of its results.

python benchmarks/gpu/stages.py BACKEND STAGE
"""

import functools
import importlib.util
import itertools
import json
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

import networks
import numpy as np

import tosa_core
import tosa_cupy_backend
from tosa_core.ir import Compilation
from tosa_core.plugin import Options
from tosa_cupy_backend.cuda.plan import APART, Plan
from tosa_cupy_backend.multipliers import MAX_TILINGS
from tosa_cupy_backend.runtime.self_test import FAMILIES, self_test
from tosa_cupy_backend.runtime.tuning import product_seconds
from tosa_cupy_backend.schedule.members import LINKS
from tosa_cupy_backend.schedule.scheduler import lower_for_card

ROOT = Path(__file__).resolve().parents[2]
LARGE_BATCH = 256
CHAINS = tuple(path.value for path in LINKS)
# What is switched off in turn for each network.
UNFUSED = {
    "resnet50": (CHAINS, ["large_tiles"]),
    "mobilenet_v2": (CHAINS, ["chained_halos"], ["depthwise_template"]),
    "bert_base": (
        CHAINS,
        ["large_tiles"],
        ["transposed_tiles"],
        ["folded_zero_points", "folded_copy"],
        ["joined_products"],
        ["joined_rows"],
    ),
}


class Bench:
    """Each stage yields rows of results. A row with "ok" false, or an exception, fails it."""

    def __init__(self, backend):
        self.backend, self.is_real = backend, backend == "cupy"
        self.large_batch = LARGE_BATCH if self.is_real else 2
        self.side = 8192 if self.is_real else 128
        self.torch_device = "cuda" if self.is_real else "cpu"

    @functools.cached_property
    def device(self):
        return next(b for b in tosa_cupy_backend.tosa_backends() if b.name == self.backend).device(Options())

    def sizes(self, name):
        return {} if self.is_real else networks.REDUCED[name]

    def known_answers(self):
        for family in FAMILIES:
            if self.device.card.has_mma or family not in ("product_fp16", "product_bf16"):
                yield {"self-test": family, "ok": bool(self_test(family, self.device)), "on": self.device.identity}

    def headline(self):
        """ResNet-50's answers and its time, with no peer to compile."""
        sizes = self.sizes("resnet50")
        yield self._compared("resnet50", networks.resnet50(1, **sizes))
        for batch in (1, self.large_batch):
            yield self._measured(f"resnet50, batch {batch}", networks.resnet50(batch, **sizes), batch)

    def exact(self):
        for name, build in networks.NETWORKS.items():
            yield self._compared(name, build(1, **self.sizes(name)))
        yield self._compared("matmul", networks.matmul(self.side // 4))

    def exact_batches(self):
        """Large batches have other tiles, and `map` has its own way to and from the device."""
        for name, build in networks.NETWORKS.items():
            graph = build(1, **networks.REDUCED[name])
            model = tosa_core.compile(graph, self.backend)
            samples = [networks.random_inputs(graph, seed) for seed in range(self.device.max_batch * 2 + 1)]
            expected = map(tosa_core.compile(graph, "numpy").run, samples)
            yield {"map": name, "ok": all(map(_same, model.map(samples), expected))}

    def tests(self):
        chosen = "cupy and not emulated" if self.is_real else "emulated"
        command = [sys.executable, "-m", "pytest", "-q", "-k", chosen, "tests/cupy_backend", "tests/operators"]
        yield _command_row("tests", command)

    def sanitized(self):
        """What the sanitizer watches."""
        yield from self.known_answers()
        yield self._compared("mobilenet_v2", networks.mobilenet_v2(1, **networks.REDUCED["mobilenet_v2"]))

    def sanitizer(self, tool):
        """The emulator checks bounds and races by itself."""
        watcher = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1"] if self.is_real else []
        if watcher and not shutil.which(watcher[0]):
            raise SystemExit("compute-sanitizer, from the CUDA toolkit, is not on PATH")
        yield _command_row(tool, [*watcher, sys.executable, __file__, self.backend, "sanitized"])

    def network(self, name, batch):
        peer = functools.partial(_peers().network, name, batch, self.torch_device, **self.sizes(name))
        yield from self._raced(
            f"{name}, batch {batch}", networks.NETWORKS[name](batch, **self.sizes(name)), peer, batch
        )

    def unfused(self, name):
        """Fusion can lose on real hardware, so a network is timed as planned, and without each kind in turn."""
        for batch in (self.large_batch, 1):
            graph = networks.NETWORKS[name](batch, **self.sizes(name) | ({"layers": 2} if name == "bert_base" else {}))
            for paths in ((), *UNFUSED[name]):
                title = ", no ".join((f"{name}, batch {batch}", *paths))
                yield self._measured(title, graph, batch, fast_paths=dict.fromkeys(paths, False))

    def streamed(self):
        """`map` from the host's memory and back to it."""
        graph = networks.resnet50(1, **self.sizes("resnet50"))
        model, (image,) = tosa_core.compile(graph, self.backend), networks.random_inputs(graph).values()
        stack = np.repeat(image[None], self.device.max_batch * (16 if self.is_real else 1), 0)
        for name, make in (("stacked", np.asarray), ("one by one", iter)):
            seconds = self._timed(lambda make=make: sum(1 for _ in model.map(make(stack))))
            yield {"map": name, "samples/s": len(stack) / seconds}

    def kernels(self):
        peers, side = _peers(), self.side
        yield from self._raced("matmul", networks.matmul(side), lambda: peers.matmul(side, self.torch_device))
        for kind in networks.CHAINS:
            yield from self._raced(kind, networks.chain(kind, side), lambda: peers.copy(side, self.torch_device))

    def sweep(self, batch):
        """The time of each of ResNet-50's products in each tiling. The planner's own choice is the first."""
        graph, card = networks.resnet50(batch, **self.sizes("resnet50")), self.device.card
        for rank in range(MAX_TILINGS if self.is_real else 2):
            compilation = Compilation(Options())
            program = lower_for_card(graph, compilation, card)
            plan = Plan(program, card, compilation, 1, itertools.repeat(rank), itertools.repeat(APART))
            labels = [plan.launches[kernel].label for kernel in plan.products]
            seconds = product_seconds(plan, self.device)
            yield {"rank": rank, "seconds": sum(seconds), "kernels": list(zip(labels, seconds, strict=True))}

    def _compared(self, name, graph):
        inputs = networks.random_inputs(graph)
        return {"graph": name, "ok": _same(*(tosa_core.run(graph, inputs, each) for each in (self.backend, "numpy")))}

    def _raced(self, name, graph, make_peer, batch=1):
        yield (ours := self._measured(name, graph, batch))
        peer_seconds = self._timed(make_peer())
        yield {"peer": name, "seconds": peer_seconds, "our speed-up": peer_seconds / ours["seconds"]}

    def _measured(self, name, graph, batch, **options):
        """The inputs start on the device, as the peers' do. The time includes copying them in, and the outputs out."""
        model, inputs = tosa_core.compile(graph, self.backend, **options), networks.random_inputs(graph)
        if self.is_real:
            import cupy

            inputs = {key: cupy.asarray(array) for key, array in inputs.items()}
        seconds = self._timed(lambda: model.run(inputs))
        kernels = [(row.name, row.seconds) for row in model.profile(inputs)]
        row = {"seconds": seconds, "samples/s": batch / seconds, "in kernels": sum(each for _, each in kernels)}
        return {"ours": name, **row, "kernels": kernels}

    def _timed(self, work):
        warm_up, runs = (5, 30) if self.is_real else (0, 1)
        times = []
        for _ in range(warm_up + runs):
            start = time.perf_counter()
            work()
            times.append(time.perf_counter() - start)
        return statistics.median(times[warm_up:])

    def stages(self):
        bound, batches = functools.partial, {1: 1, LARGE_BATCH: self.large_batch}.items()
        return {
            "self-test": self.known_answers,
            "headline": self.headline,
            "exact": self.exact,
            "tests": self.tests,
            "map": self.exact_batches,
            "map-rate": self.streamed,
            "sanitized": self.sanitized,
            **{tool: bound(self.sanitizer, tool) for tool in ("memcheck", "racecheck")},
            **{f"sweep-{size}": bound(self.sweep, n) for size, n in batches},
            **{f"{name}-{size}": bound(self.network, name, n) for name in networks.NETWORKS for size, n in batches},
            **{f"unfused-{name}": bound(self.unfused, name) for name in UNFUSED},
            "kernels": self.kernels,
        }


def _peers():
    if not all(map(importlib.util.find_spec, ("torch", "torchvision"))):
        raise SystemExit("the peers need torch and torchvision")
    import peers

    return peers


def _same(found, expected):
    return all(np.array_equal(found[name], array) for name, array in expected.items())


def _command_row(name, command):
    result = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False)
    return {
        "command": name,
        "ok": result.returncode == 0,
        "output": result.stdout[-2000 if result.returncode else -200 :],
    }


def main(backend, stage):
    passed = True
    for row in Bench(backend).stages()[stage]():
        print(json.dumps(row), flush=True)
        passed &= row.get("ok", True)
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
