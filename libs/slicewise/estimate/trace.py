"""The peak memory of any PyTorch model, from a run on tensors that have sizes but no contents."""

import copy
import logging
import weakref
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Any
from unittest.mock import patch

from slicewise.errors import BadInput, SlicewiseError, suggest
from slicewise.estimate.result import Estimate, with_overhead

try:
    import torch
    from torch._subclasses import fake_tensor
    from torch.utils._python_dispatch import TorchDispatchMode
    from torch.utils._pytree import tree_leaves, tree_map_only
except ModuleNotFoundError as error:
    raise BadInput(
        f"tracing needs PyTorch, but {error.name} is not installed; run: pip install torch"
    ) from None

# PyTorch's CUDA allocator rounds every tensor up to a multiple of this.
BLOCK_BYTES = 512
# What torch.optim.AdamW does on a GPU, unless told otherwise.
DEFAULT_OPTIMIZER = "adamw-foreach"

_OPTIMIZERS: dict[str, Callable[[list[Any]], Any]] = {
    "adamw": partial(torch.optim.AdamW, fused=True),
    "adamw-foreach": partial(torch.optim.AdamW, foreach=True),
    "sgd": partial(torch.optim.SGD, momentum=0.9, foreach=True),
}


def trace(build: Callable[[], Any], *, train: bool = False, optimizer: str = DEFAULT_OPTIMIZER) -> Estimate:
    """`build` returns a model and its inputs: a tensor, a tuple of arguments or a dict of keywords.

    Training updates the parameters that require gradients. Not safe beside other threads that use torch.
    """
    if optimizer not in _OPTIMIZERS:
        raise BadInput(
            f"the optimizer {optimizer[:40]!r} cannot be traced; {suggest(optimizer, _OPTIMIZERS)}"
        )
    tracker = _AllocationTracker()
    with _explained_failures(), _gpu_kernels(), _fake_tensors() as mode:
        with mode:
            built = _check_built(build())
        model, inputs = _make_fake(built, mode)
        tracker.label([*model.parameters(), *model.buffers()], "weights")
        tracker.label(inputs, "inputs")
        with mode, tracker, torch.set_grad_enabled(train):
            if train:
                _train(model, inputs, _OPTIMIZERS[optimizer], tracker)
            else:
                _call(model.eval(), inputs)
    return with_overhead(tracker.peak_bytes())


@dataclass
class _Allocation:
    size_bytes: int
    part: str = "activations"


class _AllocationTracker(TorchDispatchMode):  # type: ignore[misc]
    """Records when each storage appears and goes. Views share their storage, so they cost nothing."""

    def __init__(self) -> None:
        super().__init__()
        self._alive: dict[int, _Allocation] = {}
        self._changes: list[tuple[_Allocation, int]] = []
        self.current_part = "activations"

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        for tensor in _tensors(result):
            self._find(tensor)
        return result

    def label(self, tensors: Any, part: str) -> None:
        for tensor in _tensors(tensors):
            self._find(tensor).part = part

    def peak_bytes(self) -> dict[str, int]:
        totals = list(
            accumulate((allocation.size_bytes * sign for allocation, sign in self._changes), initial=0)
        )
        parts: Counter[str] = Counter()
        for allocation, sign in self._changes[: totals.index(max(totals))]:
            parts[allocation.part] += allocation.size_bytes * sign
        return parts

    def _find(self, tensor: Any) -> _Allocation:
        # A sparse gradient has no storage of its own.
        storage = (tensor._values() if tensor.is_sparse else tensor).untyped_storage()
        if id(storage) not in self._alive:
            allocation = _Allocation(-(-storage.nbytes() // BLOCK_BYTES) * BLOCK_BYTES, self.current_part)
            self._alive[id(storage)] = allocation
            self._changes.append((allocation, 1))
            weakref.finalize(storage, self._free, id(storage))
        return self._alive[id(storage)]

    def _free(self, key: int) -> None:
        self._changes.append((self._alive.pop(key), -1))


def _tensors(nested: Any) -> list[Any]:
    return [leaf for leaf in tree_leaves(nested) if isinstance(leaf, torch.Tensor)]


def _check_built(built: Any) -> tuple[Any, Any]:
    if not (isinstance(built, tuple) and len(built) == 2 and isinstance(built[0], torch.nn.Module)):
        raise BadInput(
            f"the function returned {type(built).__name__}; it must return a torch.nn.Module and its inputs, "
            "as in: return model, torch.randn(32, 3, 224, 224)"
        )
    model, inputs = built
    return model, dict(inputs) if isinstance(inputs, Mapping) else inputs


def _call(model: Any, inputs: Any) -> Any:
    if isinstance(inputs, dict):
        return model(**inputs)
    return model(*inputs) if isinstance(inputs, tuple) else model(inputs)


def _train(
    model: Any, inputs: Any, make_optimizer: Callable[[list[Any]], Any], tracker: _AllocationTracker
) -> None:
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    if not parameters:
        raise BadInput("no parameter of the model requires a gradient; unfreeze some, or trace inference")
    optimizer = make_optimizer(parameters)
    # The optimiser's state appears in the first step, so only the second is like all later ones.
    for _ in range(2):
        tracker.current_part = "activations"
        output = _call(model.train(), inputs)
        _loss(output).backward()
        del output
        tracker.label([parameter.grad for parameter in parameters], "gradients")
        tracker.current_part = "optimizer"
        optimizer.step()
        optimizer.zero_grad()


def _loss(output: Any) -> Any:
    """The model's own loss where it gives one; else one that, like most, keeps a copy of the output."""
    own = output.get("loss") if isinstance(output, Mapping) else None
    outputs = [tensor for tensor in _tensors(output if own is None else own) if tensor.requires_grad]
    if not outputs:
        raise BadInput("the model returns no tensor that has a gradient; return its loss, or trace inference")
    return sum(tensor.square().mean() for tensor in outputs)


@contextmanager
def _fake_tensors() -> Iterator[Any]:
    def replace_contents(old: Any, new: Any) -> None:
        old.data = new.data

    with (
        # Module.to() swaps each parameter for its conversion, which fake tensors do not allow.
        patch.object(torch.utils, "swap_tensors", replace_contents),
        # This initialiser looks at the values that it drew.
        patch.object(torch.nn.init, "_no_grad_trunc_normal_", lambda tensor, *_, **__: tensor),
        # A failed operation is logged with its traceback, as well as raised.
        patch.object(logging.getLogger(fake_tensor.__name__), "disabled", True),
    ):
        yield fake_tensor.FakeTensorMode(allow_non_fake_inputs=True)


def _make_fake(built: tuple[Any, Any], mode: Any) -> tuple[Any, Any]:
    """A model made before the trace has real tensors. A fake copy leaves them as they are."""
    model, inputs = built
    if not all(map(fake_tensor.is_fake, model.parameters())):
        tensors = (*model.parameters(), *model.buffers())
        fakes = {id(tensor): _fake(tensor, mode) for tensor in tensors}
        model = copy.deepcopy(model, fakes)
    return model, tree_map_only(torch.Tensor, partial(_fake, mode=mode), inputs)


def _fake(tensor: Any, mode: Any) -> Any:
    return tensor if fake_tensor.is_fake(tensor) else mode.from_tensor(tensor, static_shapes=True)


@contextmanager
def _gpu_kernels() -> Iterator[None]:
    """The tensors claim to be on the CPU, where some operations keep other things than on a GPU."""
    attention = partial(_fused_attention, torch.nn.functional.scaled_dot_product_attention)
    with (
        patch.multiple(
            torch.nn.functional, scaled_dot_product_attention=attention, dropout=_byte_mask_dropout
        ),
        # These two run a whole layer as one operation, which would hide the tensors within.
        patch.object(torch.backends.mha, "get_fastpath_enabled", lambda: False),
        torch.backends.mkldnn.flags(enabled=False, allow_tf32=None),
    ):
        yield


def _fused_attention(
    attend: Any,
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0,
    *more: Any,
    **options: Any,
) -> Any:
    """With dropout, or values narrower than keys, the CPU would store every score. A GPU stores none."""
    width = value.shape[-1]
    if width < key.shape[-1]:
        value = torch.nn.functional.pad(value, (0, key.shape[-1] - width))
    return attend(query, key, value, attn_mask, 0, *more, **options)[..., :width]


def _byte_mask_dropout(input: Any, p: float = 0.5, training: bool = True, inplace: bool = False) -> Any:
    return torch.native_dropout(input, p, True)[0] if training and p else input


@contextmanager
def _explained_failures() -> Iterator[None]:
    try:
        yield
    except SlicewiseError:
        raise
    except (fake_tensor.DataDependentOutputException, fake_tensor.DynamicOutputShapeException) as error:
        raise BadInput(
            f"the model depends on the values in its tensors ({error.func}), which a trace does not have; "
            "if only its constructor does, build it outside the function; "
            "else measure it with `slicewise estimate --probe -- COMMAND`"
        ) from error
    except Exception as error:
        cause = str(error).strip().partition("\n")[0][:300]
        raise BadInput(
            f"the model failed on fake tensors: {type(error).__name__}: {cause}; "
            "keep it on the CPU and load any weights outside the function, "
            "or measure it with `slicewise estimate --probe -- COMMAND`"
        ) from error
