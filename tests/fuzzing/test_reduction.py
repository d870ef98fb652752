import dataclasses

import numpy as np
import pytest

import tosa_core
from tosa_core.contract.options import Options
from tosa_core.diffing.case import Preparer
from tosa_core.fuzzing import Aim, random_samples
from tosa_core.fuzzing.causes import cause_of
from tosa_core.fuzzing.messages import signature_of
from tosa_core.fuzzing.reduction import Reducer
from tosa_core.fuzzing.trials import trial_here
from tosa_core.plugin import Backend, BackendError, OperatorBackend
from tosa_core.runtime.registry import find_backend


class Compiler(Backend):
    """Runs on numpy, unless `complaint(graph)` has something to say."""

    name = "compiler"

    def __init__(self, complaint):
        self.complaint = complaint

    def prepare(self, graph, options):
        if message := self.complaint(graph):
            raise BackendError(message)
        return find_backend("numpy").prepare(graph, options)


def reduced(backend, graph=None, x=None):
    def fails(case, later=(), mode="diff"):
        return trial_here(case, [[backend, "numpy"]], Options(), later, mode).failure

    if graph is None:
        b = tosa_core.Builder()
        graph = b.build(b.clz(b.abs(b.bitwise_not(b.negate(b.input("x", "int32", (4, 6))), name="inner"))))
        x = np.ones((4, 6), np.int32)
    case, reducer = Preparer(graph).case(x), Reducer(fails)
    return reducer.finished(reducer.outlined([case], fails(case)))


def test_one_compiler_error_is_not_turned_into_another():
    def complaint(graph):
        kinds = {operator.kind for operator in graph.operators}
        if {"NEGATE", "ABS"} <= kinds:
            return f"/tmp/{id(graph)}.mlir:{len(kinds)}: error: cannot fuse {graph.outputs[0]}"
        return "error: no such instruction" if "CLZ" in kinds else None

    small = reduced(Compiler(complaint))
    assert [operator.kind for operator in small.case.graph.operators] == ["NEGATE", "ABS"]
    assert cause_of(small) == "compiler: error: cannot fuse _ int32_"


def test_damage_is_not_turned_into_an_error_of_rounding():
    class TwoFaults(OperatorBackend):
        name, kinds = "two", ("ABS",)

        def compute(self, operator, x):
            return np.abs(x) + np.int32(100 if x.shape[1] > 4 else 1)

    assert reduced(TwoFaults()).case.graph.outputs[0].shape == (1, 5)


def test_an_error_that_needs_another_output_is_saved_with_that_output():
    def complaint(graph):
        read = {tensor.name for operator in graph.operators for tensor in operator.inputs}
        return "inner" in read & {tensor.name for tensor in graph.outputs} and "killed"

    small = reduced(Compiler(complaint))
    assert "only when 'inner' is also an output" in small.report
    assert cause_of(small) == "compiler: fails: only when another tensor is also an output"
    with pytest.raises(BackendError, match="killed"):
        tosa_core.run(small.case.graph, small.case.inputs, Compiler(complaint))


def test_a_failure_that_does_not_come_again_is_called_intermittent():
    complaints = iter(["once"])
    small = reduced(Compiler(lambda graph: next(complaints, None)))
    assert ("may be intermittent" in small.report, cause_of(small)) == (True, "compiler: error: intermittent (once)")


@pytest.mark.parametrize("kind", ["FFT2D", "RFFT2D"])
def test_a_fault_that_needs_an_unused_result_has_one_cause_in_any_operator(kind):
    def complaint(graph):
        used = {*graph.outputs, *(tensor for operator in graph.operators for tensor in operator.inputs)}
        return not all(used.issuperset(operator.outputs) for operator in graph.operators) and "killed"

    b = tosa_core.Builder()
    x = b.input("x", "fp32", (1, 2, 2))
    real, _ = b.fft2d(x, x, False) if kind == "FFT2D" else b.rfft2d(x)
    small = reduced(Compiler(complaint), b.build(b.abs(real)), np.ones((1, 2, 2), np.float32))
    assert cause_of(small) == "compiler: error: only when a result is unused (killed)"


def test_a_signature_keeps_an_operations_name_and_drops_what_varies():
    message = "/a/g.mlir:8:3: error: 'arith.extsi' op on tensor<2x3xi8> at 0x7f3a, %12, in %3 = copy\n more"
    assert signature_of(BackendError(message), tosa_core.Graph([], [], [])) == "'arith.extsi' op on tensor_ at _, in"


def test_a_backend_that_forgets_its_variables_is_caught():
    class Forgetful(Backend):
        name, keeps_state = "forgetful", True

        def prepare(self, graph, options):
            executable = find_backend("numpy").prepare(graph, options)
            executable.commit = executable.rollback
            return executable

    graph, samples = random_samples(0, 1, aim=Aim(operators=["VARIABLE_READ"], types=["int8"]))
    first, *later = ([sample[each.name] for each in graph.inputs] for sample in samples)
    case = dataclasses.replace(Preparer(graph).case(samples[0]), graph=graph, inputs=first)
    assert trial_here(case, ["numpy"], Options(), later, "state").failure is None
    assert "in call 2" in trial_here(case, [Forgetful()], Options(), later, "state").failure.report


def illegality(graph):
    try:
        tosa_core.validate(graph)
    except tosa_core.ValidationError as error:
        return str(error)
    return None


def block_scaled_case():
    """Its SLICE becomes one of values and one of scales, and its MATMUL_T one of fp32 into bf16. None is legal TOSA."""
    b = tosa_core.Builder()
    x = b.cast(b.negate(b.input("x", "fp32", (1, 2, 64))), "scaled_fp4e2m1")
    x = b.slice(x, (0, 0, 32), (1, 2, 32))
    graph = b.build(b.abs(b.cast(b.matmul_t(x, x, out="bf16"), "fp32")))
    return graph, np.linspace(-4, 4, 128, dtype=np.float32).reshape(1, 2, 64)


def test_a_plugin_is_not_blamed_for_operators_that_are_not_tosa():
    graph, x = block_scaled_case()
    report = tosa_core.diff(graph, x, [[Compiler(illegality), "numpy"]])
    assert report.ok
    assert report.sources[0].ran["numpy"] == 3
    assert tosa_core.run(graph, x, [Compiler(illegality), "numpy"])
    with pytest.raises(BackendError, match="name the backend 'compiler,numpy'") as raised:
        tosa_core.diff(graph, x, [Compiler(illegality)])
    assert type(raised.value) is BackendError


def test_a_fault_beside_operators_that_are_not_tosa_is_reduced():
    backend = Compiler(lambda graph: any(each.kind == "ABS" for each in graph.operators) and "error: no ABS")
    small = reduced(backend, *block_scaled_case())
    assert ([operator.kind for operator in small.case.graph.operators], small.repeats) == (["ABS"], True)
