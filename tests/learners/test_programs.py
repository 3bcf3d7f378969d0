"""The fused learner's machinery: programs, matrix products, and the guard that checks both."""

import ctypes
import subprocess
import sys
import threading
from itertools import product

import numpy as np
import pytest

import rlrun
from rlrun.kernels import program
from rlrun.kernels.compiled import step_kernel
from rlrun.kernels.program import Program, variable
from rlrun.learners.fused import bfloat16, blas, products
from rlrun.learners.fused.activations import exp
from rlrun.learners.fused.products import ProductProgram
from rlrun.records import Notice
from tests.agents import advance, small_agent
from tests.support import ROOT, game, small_config


@step_kernel
def add_to(total, amount):
    if amount < 0:
        raise ValueError("the amount is negative")
    total[0] += amount


def test_a_step_reads_a_variable_each_time_that_it_runs():
    steps, count, total = Program(), variable(0), np.zeros(1, np.int64)
    steps.add(add_to, count[None], 1)
    with steps.repeating(count):
        steps.add(add_to, total, count)
    run = steps.runner()
    run(3)
    assert total.tolist() == [1 + 2 * 2 + 3 * 3]
    steps.add(add_to, total, -1)
    with pytest.raises(RuntimeError, match="raised an exception"):
        steps.runner()(1)


@step_kernel
def wait_for_an_answer(flags, is_answered):
    """Reads one flag for each run of the program, so that the read cannot be moved out of a loop."""
    flags[0] = 1
    is_answered[0] |= flags[1]


def test_python_runs_while_a_program_does():
    steps, flags, is_answered, times = Program(), np.zeros(2, np.int64), np.zeros(1, np.int64), variable(10**7)
    with steps.repeating(times):
        steps.add(wait_for_an_answer, flags, is_answered)
    run = steps.runner()
    for _ in range(50):  # a busy machine may not run this thread before the program ends
        flags[:] = 0
        (thread := threading.Thread(target=run, args=(1,))).start()
        while not flags[0]:
            pass
        flags[1] = 1
        thread.join()
        if is_answered[0]:
            break
    assert is_answered[0]


@step_kernel
def exponentiate(values):
    for index in range(len(values)):
        values[index] = exp(values[index])


def test_the_exponential_is_right_to_a_few_roundings():
    powers = np.linspace(-70, 70, 20_001, dtype=np.float32)
    steps, values = Program(), powers.copy()
    steps.add(exponentiate, values)
    steps.runner()(1)
    np.testing.assert_allclose(values, np.exp(powers.clip(-60, 60).astype(float)), rtol=5e-7)


def inside_nan(values, is_transposed=False):
    """The NaN around a matrix shows any read or write outside it."""
    rows, columns = values.shape
    around = np.full((columns + 2, rows + 3) if is_transposed else (rows + 2, columns + 3), np.nan, np.float32)
    matrix = around[1:-1, 1:-2].T if is_transposed else around[1:-1, 1:-2]
    matrix[:] = values
    return matrix


def use_lanes(monkeypatch, lanes):
    """LLVM makes vectors of any width on any processor."""
    monkeypatch.setattr(products, "vector_lanes", lambda: lanes)


def assert_exact_products(shapes, share_of_zeros=0.0, rounds=False):
    """Whole numbers make each product exact."""
    random = np.random.default_rng(0)
    for (rows, inner, columns), layout in product(shapes, product((False, True), repeat=2)):
        left, right, out = (
            inside_nan(random.integers(-4, 5, shape), is_transposed)
            for shape, is_transposed in zip(
                ((rows + 1, inner + 1), (inner + 1, columns), (rows + 1, columns)), (*layout, False), strict=True
            )
        )
        left[random.random(left.shape) < share_of_zeros] = 0
        steps, expected = ProductProgram(rounds=rounds), out.base.copy()
        expected[1 : 1 + rows, 1:-2] = left[:rows, :inner] @ right[:inner]
        steps.matmul(out, left, right, rows=variable(rows), inner=variable(inner), has_zeros=share_of_zeros > 0)
        steps.runner()(1)
        assert np.array_equal(out.base, expected, equal_nan=True), (rows, inner, columns, layout)


@pytest.mark.parametrize("lanes", [0, 8, 16], ids=["blas", "avx2", "avx-512"])
def test_products_of_every_shape_and_layout(lanes, monkeypatch):
    use_lanes(monkeypatch, lanes)
    assert_exact_products(product((1, 2, 3, 7, 8, 31), (1, 17, 160, 161, 288, 300), (1, 8, 13, 16, 17, 33, 64, 150)))


@pytest.mark.skipif(not products.has_bfloat16(), reason="this processor lacks bfloat16")
def test_products_in_bfloat16_of_every_shape_and_layout(monkeypatch):
    monkeypatch.setattr(products, "_FEWEST_TO_ROUND", 0)
    monkeypatch.setattr(products, "_NARROWEST_TO_ROUND", 0)
    assert_exact_products(product((1, 2, 7, 31), (1, 2, 17, 320, 321, 600), (2, 16, 17, 33, 150)), rounds=True)


@pytest.mark.parametrize("is_transposed", [False, True])
def test_packing_rounds_to_the_nearest_bfloat16_and_pads_with_0(is_transposed):
    """Above 1, bfloat16 has steps of 1/128, which is 0.0078."""
    steps, factor = ProductProgram(), inside_nan(np.array([[1.003, -1.005, 3], [0, 257.5, -2]]), is_transposed)
    packed = bfloat16.pack(steps, factor, 2, 3, bfloat16.count_pairs(steps, 3))
    steps.runner()(1)
    values = (packed.copy().view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    assert values.tolist() == [[1, -1 - 1 / 128, 3, 0], [0, 258, -2, 0]]


@pytest.mark.parametrize("share_of_zeros", [0.1, 0.6, 1.0])
def test_products_that_skip_zeros_of_every_shape_and_layout(share_of_zeros, monkeypatch):
    use_lanes(monkeypatch, 8)
    assert_exact_products(product((47, 50), (47, 63, 64, 65, 80, 81, 128, 200), (63, 64, 65, 150)), share_of_zeros)


@pytest.mark.parametrize("is_transposed", [False, True])
def test_skipping_zeros_changes_no_bit_as_the_factor_and_its_size_change(is_transposed, monkeypatch):
    """A resumed run does not know whether the last product skipped, so it must not matter."""
    use_lanes(monkeypatch, 8)
    random, steps, rows, inner = np.random.default_rng(0), ProductProgram(), variable(), variable()
    left, right = inside_nan(np.zeros((70, 150)), is_transposed), inside_nan(random.normal(size=(150, 128)))
    (plain, skipping), choices = np.zeros((2, 70, 128), np.float32), set()
    steps.matmul(plain, left, right, rows=rows, inner=inner)
    steps.matmul(skipping, left, right, rows=rows, inner=inner, has_zeros=True)
    run, dense_columns = steps.runner(), steps.steps[-1].arguments[-2]
    for share in [0.2] * 5 + [0.9] * 5 + [0.2] * 40:
        left[:] = random.normal(size=left.shape) * (random.random(left.shape) < share)
        rows[()], inner[()] = random.integers(1, 71), random.integers(1, 151)
        run(1)
        assert np.array_equal(plain, skipping)
        choices.add((share, int(dense_columns)))
    assert choices == {(0.2, 0), (0.2, 128), (0.9, 128)} and dense_columns == 0


@pytest.mark.parametrize("lanes", [8, 16])
def test_a_product_applies_relu_only_to_its_whole_sums_and_keeps_nan(lanes, monkeypatch):
    use_lanes(monkeypatch, lanes)
    random, steps, out = np.random.default_rng(0), ProductProgram(), np.zeros((50, 70), np.float32)
    left = inside_nan(random.integers(-4, 5, (50, 400)) * (random.random((50, 400)) < 0.3))
    left[7, 9], right = np.nan, inside_nan(random.integers(-4, 5, (400, 70)))
    steps.matmul(out, left, right, has_zeros=True)
    assert not steps.fold_relu(out.copy()) and steps.fold_relu(out)
    steps.runner()(1)
    assert np.array_equal(out, np.maximum(left @ right, 0), equal_nan=True) and np.isnan(out[7]).all()
    steps.add(exponentiate, out.ravel())
    assert not steps.fold_relu(out)


def stand_in_sgemm(monkeypatch, function):
    size, number = ctypes.POINTER(ctypes.c_int64), ctypes.POINTER(ctypes.c_float)
    letter = ctypes.POINTER(ctypes.c_char)
    kinds = (letter, letter, size, size, size, number, number, size, number, size, number, number, size)
    callback = ctypes.CFUNCTYPE(None, *kinds)(function)
    use_lanes(monkeypatch, 0)
    monkeypatch.setattr(blas, "sgemm_address", lambda: ctypes.cast(callback, ctypes.c_void_p).value)


def test_a_blas_of_64_bit_integers_gets_the_right_sizes(monkeypatch):
    def sgemm(flip_a, flip_b, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc):
        def matrix(flip, pointer, leading, rows, columns):
            strides = (4 * leading[0], 4) if flip == b"T" else (4, 4 * leading[0])
            return np.lib.stride_tricks.as_strided(np.ctypeslib.as_array(pointer, (1,)), (rows[0], columns[0]), strides)

        sizes.update(size[0] for size in (m, n, k, lda, ldb, ldc))
        if max(sizes) < 1000:
            matrix(b"N", c, ldc, m, n)[:] = matrix(flip_a[0], a, lda, m, k) @ matrix(flip_b[0], b, ldb, k, n)

    def gradient():
        learner = advance(small_agent(network__hidden=[16, 16], backend="fused"), 50).learner
        learner.learn(1, 1e-3)
        return learner.gradient

    usual, sizes = gradient(), set()
    stand_in_sgemm(monkeypatch, sgemm)
    np.testing.assert_allclose(gradient(), usual, atol=1e-6)
    assert 17 in sizes


def without_private_calls(monkeypatch):
    monkeypatch.setattr(program, "_machine_code", program._machine_code.__wrapped__)
    monkeypatch.delattr("numba.core.codegen.JITCodeLibrary.get_pointer_to_function")


def with_other_arguments(monkeypatch):
    words = program._words
    monkeypatch.setattr(program, "_words", lambda argument: words(argument)[isinstance(argument, np.ndarray) :])


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda monkeypatch: stand_in_sgemm(monkeypatch, lambda *_: None), "a matrix product came out wrong"),
        (without_private_calls, "AttributeError: .*get_pointer_to_function"),
        (with_other_arguments, "Numba passes 9 words to clear"),
    ],
)
def test_a_failed_guard_falls_back_with_a_warning_or_is_an_error(spoil, reason, monkeypatch):
    config, events = small_config(game("AnySpace"), algorithm__lr=0.02, train__steps=500), []
    rlrun.train(config, {"train.steps": 5})  # which compiles the kernels that both learners need
    spoil(monkeypatch)
    result = rlrun.train(config, listener=events.append)
    assert (result.backend, result.last_return) == ("torch", 1)
    (warning,) = [event.text for event in events if isinstance(event, Notice) and event.is_warning]
    assert warning.startswith("the slower torch learner runs")
    with pytest.raises(rlrun.ConfigError, match=f"backend: the fused learner cannot run here: .*{reason}"):
        rlrun.train(config, {"backend": "fused"})


@pytest.mark.slow
def test_one_compilation_of_the_learner_serves_every_task():
    def compiled_for(env, **settings):
        agent = small_agent(env, network__hidden=[16, 16], **settings)
        return {(step.kernel, step.signature) for step in agent.learner.program.steps}

    def names(kernels):
        return {kernel.__name__ for kernel, _ in kernels}

    default = compiled_for({"id": "CartPole-v1"})
    assert compiled_for(game("Counter", mask=[1, 0, 1])) == default
    team = compiled_for({"factory": "examples.dragon:Dragon", "api": "mappo"}, replay__prioritized=True)
    assert names(team - default) == {"_write_flags", "_choose_by_priority", "_reprioritize"}
    assert names(compiled_for({"id": "Taxi-v4"}) - default) == {
        "number_distinct",
        "_look_up",
        "_look_up_backward",
        "_relu",
    }


@pytest.mark.slow
def test_loading_a_noisy_policy_does_not_import_numba():
    run = rlrun.train(small_config(network__noisy=True, train__steps=5)).run
    script = (
        f"import sys; sys.path[:0] = [{str(ROOT)!r}]; import rlrun; rlrun.load({run!r}); print('numba' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "False\n"
