"""Prints how much faster than a loop of `run` on one thread a list of samples goes on two, by `map` and by `run`.

python benchmarks/mapping.py FOLDER ...
"""

import statistics
import sys
import timeit
from pathlib import Path

import numpy as np

import tosa_core

SECONDS = 0.02  # for one pass over the samples


def gains(folder):
    inputs = dict(np.load(folder / "inputs.npz"))
    one, two = (tosa_core.compile(folder / "model.tosa", "jit", threads=threads) for threads in (1, 2))
    count = max(round(SECONDS / min(timeit.repeat(lambda: one.run(inputs), number=1))), 2)
    samples = [{name: np.roll(array, at) for name, array in inputs.items()} for at in range(count)]
    passes = lambda: [*map(one.run, samples)], lambda: [*two.map(samples)], lambda: [*map(two.run, samples)]
    np.testing.assert_equal(passes[1](), passes[0]())
    loop, *others = (min(timeit.repeat(each, number=1, repeat=15)) for each in passes)
    return [loop / each for each in others]


def main():
    rows = {Path(folder).name: gains(Path(folder)) for folder in sys.argv[1:]}
    rows["**Geometric mean**"] = [statistics.geometric_mean(column) for column in zip(*rows.values(), strict=True)]
    print("| Model | `map` | `run` |\n|---|---:|---:|")
    for name, row in rows.items():
        print(f"| {name} | {' | '.join(f'{gain:.2f}' for gain in row)} |")


if __name__ == "__main__":
    main()
