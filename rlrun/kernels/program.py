"""A program is a list of kernel calls that runs without Python, much as a CUDA graph does.

Each kernel is compiled and cached alone. So an agent compiles only the kernels that it uses, and any other agent finds
them in the cache.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from itertools import count
from typing import Any

import numba
import numpy as np
from llvmlite import binding, ir
from numba.extending import intrinsic

from rlrun.kernels.compiled import Step, bind, inlined, nogil_kernel
from rlrun.records import Array

Count = int | Array
"""A number that is fixed, or a variable that an earlier step sets."""

_WORD = ir.IntType(64)
_CALLER = ir.FunctionType(ir.IntType(32), [_WORD.as_pointer()])
_NUMBERS = count()


class Program:
    """Collects steps, whose arguments are as `Step` describes them, and keeps their buffers alive."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self._kept: list[Any] = []

    def add(self, kernel: Callable[..., None], *arguments: Any) -> None:
        self.steps.append(Step(kernel, arguments))

    def address_of(self, array: Array) -> int:
        self._kept.append(array)
        return array.ctypes.data

    @contextmanager
    def repeating(self, times: Count) -> Iterator[None]:
        """The steps that are added inside the block run `times` times."""
        outer = self.steps
        self.steps = []
        yield
        table = self.table()
        self.steps = outer
        self.add(run, table, times)

    def table(self, steps: list[Step] | None = None) -> Array:
        """Compiles these steps, or the program's own, for `run`. The result is valid while this program lives."""
        steps = self.steps if steps is None else steps
        self._kept += steps
        return np.array([address for step in steps for address in self._addresses(step)], np.int64)

    def runner(self) -> Callable[[int], None]:
        """Gives a function that runs the program a number of times. It is valid for as long as this program lives."""
        return bind(run, self.table(), then=(int,))

    def _addresses(self, step: Step) -> tuple[int, int]:
        """Gives the step's caller and its argument: the addresses of the kernel, its result and each word."""
        kernel, caller, word_count = _machine_code(step.kernel, step.signature)
        words = [word for argument in step.arguments for word in _words(argument)]
        if len(words) != word_count:
            raise TypeError(f"Numba passes {word_count} words to {step.kernel.__name__}, and not {len(words)}")
        constants = np.array([word if isinstance(word, int) else 0 for word in words], np.int64)
        first = self.address_of(constants)
        places = [first + 8 * at if isinstance(word, int) else word.ctypes.data for at, word in enumerate(words)]
        result = self.address_of(np.zeros(1, np.int64) if step.result is None else step.result)
        return caller, self.address_of(np.array([kernel, result, *places], np.int64))


def _words(argument: Any) -> list[Any]:
    """Flattens an argument as Numba does between compiled functions. A variable stays itself."""
    if isinstance(argument, np.ndarray):
        if not argument.ndim:
            return [argument]
        return [0, 0, argument.size, argument.itemsize, argument.ctypes.data, *argument.shape, *argument.strides]
    if argument is None:
        return [0]
    if isinstance(argument, tuple):
        return [word for member in argument for word in _words(member)]
    return [int(np.float64(argument).view(np.int64)) if isinstance(argument, float) else int(argument)]


def address_of_function(dispatcher: Any, signature: tuple[Any, ...] | None = None) -> int:
    """Gives the address of compiled code, by default of the first that the Numba dispatcher has."""
    result = dispatcher.overloads[signature or dispatcher.signatures[0]]
    return int(result.library.get_pointer_to_function(result.fndesc.llvm_func_name))


@cache
def _machine_code(kernel: Any, signature: tuple[Any, ...]) -> tuple[int, int, int]:
    """Gives the kernel's address, its caller's address and the number of its words. This uses Numba's private parts."""
    kernel.compile(signature)
    result = kernel.overloads[signature]
    address = address_of_function(kernel, signature)
    function_type = result.target_context.call_conv.get_function_type(result.signature.return_type, signature)
    if not address or function_type.return_type != _CALLER.return_type:
        raise TypeError(f"Numba gave no function to call for {kernel.__name__}")
    # The first two parameters point to the result and to an exception. Pointers are passed as whole numbers are.
    word_types = tuple(_WORD if isinstance(kind, ir.PointerType) else kind for kind in function_type.args[2:])
    return address, _caller(word_types), len(word_types)


@cache
def _caller(word_types: tuple[Any, ...]) -> int:
    """Compiles a function that loads words of these types and calls a kernel with them."""
    module = ir.Module()
    function = ir.Function(module, _CALLER, f"call_{next(_NUMBERS)}")
    builder = ir.IRBuilder(function.append_basic_block())

    def pointer(index: int, kind: Any) -> Any:
        return builder.inttoptr(builder.load(builder.gep(function.args[0], [_WORD(index)])), kind.as_pointer())

    values = [pointer(1, _WORD), builder.alloca(_WORD)]
    values += [builder.load(pointer(index + 2, kind)) for index, kind in enumerate(word_types)]
    kernel_type = ir.FunctionType(_CALLER.return_type, [value.type for value in values])
    builder.ret(builder.call(pointer(0, kernel_type), values))
    _engine().add_module(binding.parse_assembly(str(module)))
    _engine().finalize_object()
    return int(_engine().get_function_address(function.name))


@cache
def _engine() -> Any:
    """Owns the callers' machine code."""
    machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine(opt=0, jit=True)
    return binding.create_mcjit_compiler(binding.parse_assembly(""), machine)


def _call_step(context: Any, caller: Any, words: Any) -> Any:
    """Gives the kernel's status, which is above 0 if it raised an exception."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        function = builder.inttoptr(arguments[0], _CALLER.as_pointer())
        return builder.call(function, [builder.inttoptr(arguments[1], _CALLER.args[0])])

    return numba.int32(numba.int64, numba.int64), generate


_call: Any = intrinsic(_call_step)


@nogil_kernel
def run(table: Array, times: int) -> None:
    for _ in range(times):
        if not run_at(table.ctypes.data, len(table)):
            raise RuntimeError("a kernel raised an exception")


def _word_at(context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(builder.inttoptr(arguments[0], _WORD.as_pointer()))

    return numba.int64(numba.int64), generate


_word: Any = intrinsic(_word_at)


@inlined
def run_at(address: int, length: int) -> bool:
    """Runs the table at this address once. Gives False if a kernel raised an exception."""
    for place in range(address, address + 8 * length, 16):  # noqa: SIM110
        if _call(_word(place), _word(place + 8)) > 0:
            return False
    return True


def variable(value: float = 0) -> Array:
    """Makes a number that steps read when they run. A step that sets it takes `variable[None]`."""
    return np.array(value, np.int64 if isinstance(value, int) else np.float64)
