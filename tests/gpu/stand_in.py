"""A stand-in for a CUDA device, so that the code for a GPU runs on a machine without one.

Tensors keep their data on the CPU, and a mark on the storage says that they are on the device. Like a card, it refuses
operations that mix devices, `.numpy()` on the device, and waiting for the device during a capture. A captured graph
records operations with their tensors, so a replay uses the same memory and runs none of the Python around them.

It cannot show races between streams, cuDNN's behaviour, a card's rounding, or speed.
"""

import sys
import threading
import weakref
from collections import Counter
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import cache
from types import SimpleNamespace
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten
DEVICE = torch.device("cuda", 0)

# These read values back, or give a shape that depends on them.
WAITING = {
    aten._local_scalar_dense,
    aten._unique2,
    aten.allclose,
    aten.bincount,
    aten.equal,
    aten.masked_select,
    aten.nonzero,
    aten.repeat_interleave,
}
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}


@dataclass
class Card:
    """What torch reports about the card. A test may change these at any time."""

    is_present: bool = True
    capability: tuple = (8, 6)
    arch_list: tuple = ("sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120", "compute_120")
    has_usable_driver: bool = True
    total_memory: int = 8 << 30
    kernel_error: str | None = None
    """With this, every operation on the device raises it."""
    counts: Counter = field(default_factory=Counter)
    """Has the number of `operations`, `waits`, `captures` and `replays`."""
    generator: "Generator" = field(default_factory=lambda: Generator())


class ThreadState(threading.local):
    capture = None
    """The graph that this thread is capturing."""
    creates_on_device = None
    """True or False while a function runs that was given a `device`."""
    was_on_device = False
    """Whether the last operation with tensors was on the device."""


thread = ThreadState()


def storage_of(tensor):
    with torch._C.DisableTorchFunction():
        return tensor.untyped_storage()


def is_on_device(tensor):
    return getattr(storage_of(tensor), "is_on_stand_in", False)


def tensors_in(*values):
    """Finds the tensors among an operation's arguments or results."""
    found = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, list | tuple):
            found += tensors_in(*value)
    return found


def names_cuda(device):
    return str(device).startswith("cuda")


def wait(card, reason):
    card.counts["waits"] += 1
    if thread.capture:
        raise RuntimeError(f"CUDA error: operation not permitted when stream is capturing ({reason})")


@contextmanager
def creating(on_device):
    before, thread.creates_on_device = thread.creates_on_device, on_device
    try:
        yield
    finally:
        thread.creates_on_device = before


@contextmanager
def on_plain_cpu():
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        yield


class Functions(TorchFunctionMode):
    """Answers what Python asks about a tensor's device, and carries out moves between the devices."""

    def __init__(self, card):
        super().__init__()
        self.card = card

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        name = getattr(function, "__name__", "")
        if name == "__get__":
            return self.attribute(function, args[0])
        if name in ("numpy", "__array__") and is_on_device(args[0]):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        if name == "tolist" and is_on_device(args[0]):
            wait(self.card, name)
            with on_plain_cpu():
                return args[0].tolist()
        if name == "pin_memory":
            if is_on_device(args[0]):
                raise RuntimeError("only dense CPU tensors can be pinned")
            return args[0].clone()
        if name == "__deepcopy__":  # Torch's own would copy the storage without its mark.
            return args[0].detach().clone().requires_grad_(args[0].requires_grad)
        if name in ("cpu", "cuda"):
            return self.to(args[0], name)
        if name == "to":
            return self.to(*args, **kwargs)
        if name == "new_tensor" and is_on_device(args[0]):
            kwargs = {"device": DEVICE} | kwargs
        if kwargs.get("device") is None or name == "_parse_to":
            return function(*args, **kwargs)
        if not names_cuda(kwargs["device"]):
            with creating(False):
                return function(*args, **kwargs)
        if name in ("tensor", "as_tensor", "new_tensor"):  # These fill the tensor on the host, and then send it.
            return self.to(function(*args, **kwargs | {"device": "cpu"}), DEVICE)
        with creating(True):
            return function(*args, **kwargs | {"device": "cpu"})

    def attribute(self, getter, tensor):
        name = getattr(getter.__self__, "__name__", "")
        if name in ("device", "is_cuda", "is_cpu") and is_on_device(tensor):
            return {"device": DEVICE, "is_cuda": True, "is_cpu": False}[name]
        return getter(tensor)

    def to(self, tensor, *args, device=None, **kwargs):
        if args and isinstance(args[0], Tensor):
            device, args = "cuda" if is_on_device(args[0]) else "cpu", (args[0].dtype, *args[1:])
        elif args and isinstance(args[0], str | torch.device):
            device, *args = args
        if device is None or names_cuda(device) == is_on_device(tensor):
            return tensor.to("cpu", *args, **kwargs)
        wait(self.card, "a copy between the host and the device")
        with creating(names_cuda(device)):
            return tensor.to("cpu", *args, **kwargs | {"copy": True})


class Operations(TorchDispatchMode):
    """Checks each operation's devices, marks its results, and records it during a capture."""

    def __init__(self, card):
        super().__init__()
        self.card = card

    @classmethod
    def _should_skip_dynamo(cls):
        return False  # Otherwise torch imports its compiler, which takes seconds.

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        with torch._C.DisableTorchFunction():
            inputs = tensors_in(*args, *kwargs.values())
            reads_device = any(map(is_on_device, inputs))
            makes_on_device = self.results_are_on_device(inputs, reads_device)
            if not (reads_device or makes_on_device):
                return operation(*args, **kwargs)
            self.card.counts["operations"] += 1
            if self.card.kernel_error:
                raise RuntimeError(self.card.kernel_error)
            if reads_device:
                self.check(operation, args, kwargs, inputs)
            if thread.capture:
                thread.capture.remember(written_by(operation, args, kwargs))
            result = self.card.generator.run(operation, args, kwargs)
            # A result that shares an input's storage is a view of it, or the input itself.
            storages = {id(storage_of(one)) for one in inputs}
            new = [None if id(storage_of(one)) in storages else one for one in tensors_in(result)]
            for one in tensors_in(*new):
                storage_of(one).is_on_stand_in = makes_on_device
            if thread.capture and (tensors_in(*new) or operation._schema.is_mutable):
                thread.capture.record(operation, args, kwargs, new)
            return result

    def results_are_on_device(self, inputs, reads_device):
        if inputs:
            thread.was_on_device = reads_device
        if thread.creates_on_device is not None:
            return thread.creates_on_device
        # Autograd makes its zeros in C++, where the device is the CPU. They belong with the operations around them.
        return reads_device or (is_in_backward() and thread.was_on_device)

    def check(self, operation, args, kwargs, inputs):
        kind = operation.overloadpacket
        if kind in WAITING and "output_size" not in kwargs:
            wait(self.card, operation)
        if kind in INDEXING:
            if not is_on_device(args[0]):
                raise RuntimeError("indices should be either on cpu or on the same device as the indexed tensor")
            if any(index.dtype == torch.bool or not is_on_device(index) for index in tensors_in(args[1])):
                wait(self.card, "a mask, or indices on the host")
        elif kind is aten.copy_:
            if is_on_device(args[0]) != is_on_device(args[1]):
                wait(self.card, "a copy between the host and the device")
        elif not is_in_backward():
            # A number in a tensor of no dimensions may come from the host, as on a card.
            must_be_there = [one for one in inputs if one.ndim] + written_by(operation, args, kwargs)
            if not all(map(is_on_device, must_be_there)):
                raise RuntimeError(f"Expected all tensors to be on the same device, but found two in {operation}")


def is_in_backward():
    return torch._C._current_graph_task_id() >= 0


@cache
def written_arguments(operation):
    """Gives their positions and names. Batch norm's schema does not say that it changes its statistics."""
    unlisted = ("running_mean", "running_var") if operation.overloadpacket is aten.native_batch_norm else ()
    arguments = enumerate(operation._schema.arguments)
    return [(position, one.name) for position, one in arguments if one.is_write or one.name in unlisted]


def written_by(operation, args, kwargs):
    places = written_arguments(operation)
    return tensors_in(*(args[position] if position < len(args) else kwargs.get(name) for position, name in places))


class Generator(torch.Generator):
    """The device's own default generator."""

    def run(self, operation, args, kwargs):
        """Runs an operation, which draws from this generator if it draws at all."""
        if not draws(operation):
            return operation(*args, **kwargs)
        with on_plain_cpu(), torch.random.fork_rng(devices=[]):
            torch.set_rng_state(self.get_state())
            result = operation(*args, **kwargs)
            self.set_state(torch.get_rng_state())
        return result

    def clone_state(self):
        return self.get_state()

    def graphsafe_set_state(self, state):
        self.set_state(state)


@cache
def draws(operation):
    return torch.Tag.nondeterministic_seeded in operation.tags


class Graph:
    """Stands for `torch.cuda.CUDAGraph`. `steps` has each operation, its arguments, and the tensors that it fills."""

    def __init__(self, card):
        self.card = card
        self.steps = []
        self.overwritten = []
        self.is_invalidated = False
        weakref.finalize(self, invalidate_capture)

    def remember(self, tensors):
        self.overwritten += [(one.detach(), one.detach().clone()) for one in tensors]

    def record(self, operation, args, kwargs, results):
        kwargs = {name: pinned_down(value) for name, value in kwargs.items()}
        self.steps.append((operation, pinned_down(args), kwargs, pinned_down(results)))

    def replay(self):
        self.card.counts["replays"] += 1
        with on_plain_cpu():
            for operation, args, kwargs, places in self.steps:
                results = tensors_in(self.card.generator.run(operation, args, kwargs))
                # An LSTM gives its workspace as a last result, unless it was recorded without gradients.
                for place, result in zip(places, results, strict=False):
                    if place is not None:
                        place.copy_(result)


def pinned_down(value):
    """Gives tensors that keep today's memory, whatever is later assigned to the originals' `data`."""
    if isinstance(value, list | tuple):
        return [pinned_down(one) for one in value]
    return value.detach() if isinstance(value, Tensor) else value


def invalidate_capture():
    """Destroying a graph is among the calls that CUDA forbids during a capture."""
    if thread.capture:
        thread.capture.is_invalidated = True


@contextmanager
def capturing(graph, **_):
    """Stands for `torch.cuda.graph`. A capture computes nothing, so whatever the operations wrote is put back."""
    graph.card.counts["captures"] += 1
    random_state = graph.card.generator.get_state()
    thread.capture = graph
    try:
        yield
    finally:
        thread.capture = None
        graph.card.generator.set_state(random_state)
        with on_plain_cpu():
            while graph.overwritten:
                tensor, before = graph.overwritten.pop()
                tensor.copy_(before)
    if graph.is_invalidated:
        raise RuntimeError("CUDA error: operation failed due to a previous error during capture")


class Stream:
    """Stands for a stream and its events. All work is done as soon as it is ordered."""

    device = DEVICE

    def __init__(self, device=None):
        pass

    def wait_stream(self, other):
        pass

    def synchronize(self):
        pass

    def record_event(self):
        return self


def flatten_parameters(layer):
    """On a card, cuDNN moves a recurrent layer's weights into new memory."""
    for weight in layer.parameters():
        if weight.is_cuda:
            weight.data = weight.data.clone()


@contextmanager
def installed():
    """Gives the `Card`. Within the block, this thread and those that it starts see one CUDA device."""
    card = Card()
    replacements = {
        "is_available": lambda: card.is_present and card.has_usable_driver,
        "device_count": lambda: int(card.is_present),
        "get_arch_list": lambda: list(card.arch_list),
        "get_device_capability": lambda device=None: card.capability,
        "get_device_properties": lambda device=None: SimpleNamespace(total_memory=card.total_memory),
        "_lazy_init": lambda: None,
        "default_generators": (card.generator,),
        "Stream": Stream,
        "current_stream": Stream,
        "stream": nullcontext,
        "CUDAGraph": lambda: Graph(card),
        "graph": capturing,
    }
    run_thread = threading.Thread.run

    def run_with_device(self):
        with Functions(card), Operations(card):
            run_thread(self)

    with ExitStack() as stack:
        stack.enter_context(patch.multiple(torch.cuda, **replacements))
        stack.enter_context(patch.object(nn.RNNBase, "flatten_parameters", flatten_parameters))
        stack.enter_context(patch.object(threading.Thread, "run", run_with_device))
        stack.enter_context(Functions(card))
        stack.enter_context(Operations(card))
        yield card


if __name__ == "__main__":
    # `python -m tests.gpu.stand_in train frozenlake device=cuda` runs rlrun's command line beside the stand-in.
    from rlrun.cli.app import app

    with installed():
        app(sys.argv[1:], prog_name="rlrun")
