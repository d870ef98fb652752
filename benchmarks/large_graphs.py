"""Prints the CPU seconds to validate and to compile a long chain of small operators.

python benchmarks/large_graphs.py
"""

import functools
import os
import tempfile
import time
import timeit

import tosa_core

STEPS = {
    "Validate": tosa_core.validate,
    "Compile for numpy": functools.partial(tosa_core.compile, backend="numpy"),
    "Compile for jit": functools.partial(tosa_core.compile, backend="jit"),
}


def chain(operators):
    b = tosa_core.Builder()
    x = y = b.input("x", "fp32", (512,))
    for _ in range(operators // 2):
        y = b.abs(b.add(y, x))
    return b.build(y)


def main():
    print(f"| Operators | {' | '.join(STEPS)} |\n|---:|{'---:|' * len(STEPS)}")
    for operators in (2_000, 20_000):
        calls = [functools.partial(step, chain(operators)) for step in STEPS.values()]
        with tempfile.TemporaryDirectory() as cache:
            os.environ["TOSA_CORE_CACHE"] = cache
            seconds = [timeit.timeit(call, "gc.enable()", time.process_time, 1) for call in calls]
        print(f"| {operators:,} | {' | '.join(f'{each:.2f}' for each in seconds)} |")


if __name__ == "__main__":
    main()
