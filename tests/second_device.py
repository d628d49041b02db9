"""A device that computes on the CPU but keeps an accelerator's rules, for machines without one.

Its tensors do not mix with the host's, NumPy cannot read them, and, as on MPS, none is float64. It shows where tensors
are, and nothing about kernels or speed. It changes torch for the whole process, so it is a pytest plugin:

    cd tests && python -m pytest -p second_device methods/test_methods.py
"""

import itertools
import os

import torch
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only
from torch.utils.backend_registration import _DummyBackendModule, _setup_privateuseone_for_python_backend

aten = torch.ops.aten
CPU = torch.device("cpu")
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
COPIES = {aten.copy_, aten._to_copy, aten.to}
FACTORIES = [
    *("empty.memory_format", "empty_strided", "arange", "arange.start", "arange.start_step", "eye", "eye.m"),
    *("linspace", "randperm", "triu_indices", "tril_indices"),
]
operations = itertools.count()


class Backend(_DummyBackendModule):
    def get_amp_supported_dtype(self):
        return [torch.bfloat16, torch.float16]

    def get_rng_state(self, device):
        return torch.get_rng_state()

    def set_rng_state(self, state, device):
        torch.set_rng_state(state)


_setup_privateuseone_for_python_backend("simulated", Backend())
DEVICE = torch.device("simulated:0")
os.environ["ACCELERATE_TORCH_DEVICE"] = str(DEVICE)
torch.autograd.set_multithreading_enabled(False)
torch.__future__.set_swap_module_params_on_conversion(True)


class Remote(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, held):
        if held.dtype == torch.float64:
            raise TypeError("This device has no float64.")
        self = cls._make_wrapper_subclass(
            cls, held.shape, held.stride(), held.storage_offset(), dtype=held.dtype, device=DEVICE
        )
        self.held = held
        return self

    def __repr__(self):
        return f"Remote({self.held})"

    def __reduce_ex__(self, protocol):
        return self.held.__reduce_ex__(protocol)

    def __deepcopy__(self, memo):
        copy = Remote(self.held.clone()).requires_grad_(self.requires_grad)
        copy._is_param = getattr(self, "_is_param", False)
        return copy

    def tolist(self):
        return self.cpu().tolist()

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        return run(op, args, kwargs or {})


def run(op, args, kwargs):
    family = op.overloadpacket
    operands = (args[0], args[2:]) if family in INDEXING else (args, kwargs)
    if family not in COPIES and any(is_on_host(value) for value in tree_leaves(operands)):
        raise RuntimeError(f"{op} was given tensors on two devices.")
    if kwargs.get("generator"):
        raise RuntimeError(f"{op} was given the host's generator.")
    leaving = kwargs.get("device") == CPU
    given = {id(value.held): value for value in tree_leaves((args, kwargs)) if isinstance(value, Remote)}
    next(operations)
    args, kwargs = tree_map(to_host, (args, kwargs))
    result = op(*args, **kwargs)
    if leaving or (family is aten.copy_ and id(result) not in given):
        return result
    if op._schema.is_mutable:
        return tree_map_only(torch.Tensor, lambda held: given[id(held)] if id(held) in given else Remote(held), result)
    return tree_map_only(torch.Tensor, Remote, result)


def is_on_host(value):
    return isinstance(value, torch.Tensor) and not isinstance(value, Remote) and value.dim() > 0


def to_host(value):
    if isinstance(value, torch.device):
        return CPU
    return value.held if isinstance(value, Remote) else value


def copy_from(source, target, non_blocking=False):
    """How `torch.tensor(..., device=...)` arrives."""
    to_host(target).copy_(to_host(source))
    return target


library = torch.library.Library("aten", "IMPL")
library.impl("_copy_from", copy_from, "PrivateUse1")
for name in FACTORIES:
    packet, _, overload = name.partition(".")
    factory = getattr(getattr(aten, packet), overload or "default")
    library.impl(name, lambda *args, op=factory, **kwargs: run(op, args, kwargs), "PrivateUse1")


def pytest_terminal_summary(terminalreporter):
    terminalreporter.line(f"{next(operations)} operations ran on the simulated device")
