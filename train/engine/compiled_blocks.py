"""Runs a model's blocks through `torch.compile`, so that blocks which are alike share one graph for all shapes."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import torch
import torch._dynamo
import torch._functorch.config
import torch._inductor.config
import torch.fx.experimental._config
from torch._dynamo.exc import RestartAnalysis, TorchDynamoException

from spotfit.console import log
from spotfit.errors import SpotfitError
from train.gpu.gpu_errors import is_out_of_memory

Forward = Callable[..., Any]
MOST_GRAPHS = 64  # torch's 8 is too few: SD3.5 has three kinds of block, and a batch of one has graphs of its own


def compile_blocks(blocks: Sequence[torch.nn.Module], may_fall_back: bool = False, backend: Any = "inductor") -> None:
    """Has each block compiled at its next training pass. Passes without gradients, such as previews, stay eager.

    If compiling fails, that pass raises a `SpotfitError`, or with `may_fall_back` warns and goes on without it.
    """
    compiler = _Compiler(may_fall_back, backend)
    for block in blocks:
        if any(each.requires_grad for each in block.parameters()):
            forward = _take_forward(block)
            vars(block)["compiled_pass"] = partial(compiler.run, forward, inspect.signature(forward))
            kind: type = type(block)
            block.__class__ = _compiled_kind(kind)


def _take_forward(block: torch.nn.Module) -> Forward:
    """The block's own pass, without the checkpointing that transformers wraps around it."""
    if "forward" in vars(block):
        return vars(block).pop("forward")
    forward = type(block).forward
    while forward.__code__.co_name == "forward_with_checkpointing":
        forward = vars(forward)["__wrapped__"]
    return partial(forward, block)


@cache
def _compiled_kind(kind: type) -> type:
    """A subclass that runs the compiled pass. transformers wraps a subclass's pass in checkpointing anew.

    Checkpointing thus stays outside the graph. Inside, it would double the graphs, and a graph break would leave the
    whole block eager.
    """

    def forward(block: Any, *arguments: Any, **keywords: Any) -> Any:
        return block.compiled_pass(*arguments, **keywords)

    return type(kind.__name__, (kind,), {"forward": forward})


class _Compiler:
    """The one compiled function through which all blocks pass, and what happens when compiling fails."""

    def __init__(self, may_fall_back: bool, backend: Any) -> None:
        self.may_fall_back, self.backend = may_fall_back, torch._dynamo.lookup_backend(backend)
        self.compiled = torch.compile(_call, backend=self._lower, dynamic=True)
        self.has_failed = False
        self.can_trace = True

    def run(self, forward: Forward, signature: inspect.Signature, /, *arguments: Any, **keywords: Any) -> Any:
        if not torch.is_grad_enabled():
            return forward(*arguments, **keywords)
        call = signature.bind(*arguments, **keywords)  # diffusers passes by position only when it checkpoints
        alike = partial(self.compiled, forward, *map(_like_any_blocks, call.args), **call.kwargs)
        if self.can_trace:
            try:
                with _tracing_settings():
                    return alike()
            except TorchDynamoException as error:
                self._fail(error)
                self.can_trace = False
        # The graphs that exist stay in use: a checkpointed block must be recomputed in the way that it first ran.
        with torch.compiler.set_stance("eager_on_recompile"):
            return alike()

    def _lower(self, graph: torch.fx.GraphModule, inputs: list[Any]) -> Forward:
        """The graph's compiled code or, after a failure, its eager operations."""
        if self.has_failed:
            return graph.forward
        try:
            with _lowering_settings():
                return self.backend(graph, inputs)
        except RestartAnalysis:
            raise
        except Exception as error:
            if not self.may_fall_back or is_out_of_memory(error):
                raise
            self._fail(error)
            return graph.forward

    def _fail(self, error: Exception) -> None:
        if is_out_of_memory(error):
            raise error  # a smaller micro-batch may compile
        inner = getattr(error, "inner_exception", error)
        cause = f"{type(inner).__name__}: {inner}".strip().partition("\n")[0]
        if not self.may_fall_back:
            raise SpotfitError(
                f"train.compile is true, but compiling failed ({cause}).\n"
                "Set it to auto or false. Compiling needs g++, and on a GPU also Triton and a card that it supports."
            ) from error
        if not self.has_failed:
            log.warning("Compiling failed (%s), so training goes on without it.", cause)
        self.has_failed = True


def _call(forward: Forward, /, *arguments: Any, **keywords: Any) -> Any:
    return forward(*arguments, **keywords)


def _like_any_blocks(argument: Any) -> Any:
    """The argument without the differences that would each need a graph.

    The first block's tokens may be transposed, and need no gradient. A sharded block is given views, except when it is
    recomputed.
    """
    if not isinstance(argument, torch.Tensor):
        return argument
    is_tokens = argument.ndim == 3 and argument.is_floating_point()
    if not (is_tokens or argument.requires_grad):
        return argument
    dense = torch.ops.aten._unsafe_view(argument.contiguous(), argument.shape)  # the same memory, as no view
    return dense.requires_grad_()


@contextmanager
def _tracing_settings() -> Iterator[None]:
    dynamo = {
        "recompile_limit": MOST_GRAPHS,
        "specialize_float": True,  # a block's floats are constants, such as a norm's epsilon
        "optimize_ddp": False,  # it cuts a graph at DDP's buckets, though they are already sent between blocks
    }
    # Sizes that happen to be equal in the first batch would otherwise be taken to be always equal.
    unequal_sizes = torch.fx.experimental._config.patch(use_duck_shape=False)  # type: ignore[attr-defined]
    with torch._dynamo.config.patch(dynamo), unequal_sizes:
        yield


@contextmanager
def _lowering_settings() -> Iterator[None]:
    autograd = {
        "force_non_lazy_backward_lowering": True,  # once the backward pass runs, it is too late to fall back
        "backward_pass_autocast": "off",  # as the trainer runs it
    }
    # Norms leave autocast, which would keep the passes out of torch's cache. Its key has these calls' arguments.
    cacheable = {f"torch.amp.autocast_mode._{edge}_autocast": "" for edge in ("enter", "exit")}
    with (
        torch._functorch.config.patch(autograd),
        torch._inductor.config.patch(unsafe_marked_cacheable_functions=cacheable),
    ):
        yield
