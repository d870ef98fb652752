"""Holds each kernel template to known answers, the first time that it is used with a card and a driver."""

from __future__ import annotations

import functools

import numpy as np

from tosa_codegen.cache import cached
from tosa_core.ir import Compilation, Program
from tosa_core.plugin import BackendError, Options
from tosa_cupy_backend.cards import PLAN_VARIABLE
from tosa_cupy_backend.cuda.plan import Plan
from tosa_cupy_backend.cuda.templates import HEADERS, header
from tosa_cupy_backend.devices.device import Device, Place
from tosa_cupy_backend.multipliers import MAX_TILINGS
from tosa_cupy_backend.runtime.known_answers import cases_of
from tosa_cupy_backend.runtime.runner import Runner
from tosa_cupy_backend.schedule.chain_layouts import BLOCKS
from tosa_cupy_backend.schedule.members import LINKS

FAMILIES = ("elements", "rows", "chain", *(f"product_{name}" for name in ("int8", "int16", "fp16", "bf16", "fp32")))
MEMBER_FAMILIES = ("elements", "rows", "product_int8")  # a chain is written with their templates


def require_self_test(plan: Plan, device: Device) -> None:
    families = [source.name.rpartition("_")[0] or source.name for source in plan.sources()]
    for family in dict.fromkeys((*families, *(MEMBER_FAMILIES if "chain" in families else ()))):
        self_test_once(family, device)


def self_test_once(family: str, device: Device) -> None:
    key = f"self-test of {family} on {device.identity}, {device.card}\n{''.join(map(header, HEADERS))}"
    cached(key, functools.partial(self_test, family, device))


def self_test(family: str, device: Device) -> bytes:
    """Raises unless the templates of one of the FAMILIES give the right answers."""
    cases = cases_of(family)
    inputs = {buffer: array for case in cases for buffer, array in case.inputs.items()}
    outputs = [case.kernel.stores[0].view.buffer for case in cases]
    program = Program(list(inputs), outputs, [kernel for case in cases for kernel in (*case.before, case.kernel)])
    options = Options(fast_paths=dict.fromkeys(LINKS, True))
    plan = Plan(program, device.card, Compilation(options), 1, range(MAX_TILINGS), range(len(BLOCKS)))
    runner = Runner(plan, device, options)
    for _ in range(2):  # the second run finds what the first left behind
        runner.start((Place.of(buffer), [array]) for buffer, array in inputs.items())
        for case, (found,) in zip(cases, runner.finish([Place.of(buffer) for buffer in outputs]), strict=True):
            if wrong := np.count_nonzero(found != case.expected.reshape(-1)):
                raise BackendError(
                    f"the {family} kernels failed their self-test on {device.identity}: {wrong} of {found.size} "
                    f"results of {case.kernel.label} are wrong. Please report this. Meanwhile, {PLAN_VARIABLE}=sm_80 "
                    "plans without wgmma, and sm_75 without tensor cores."
                )
    return b"passed"
