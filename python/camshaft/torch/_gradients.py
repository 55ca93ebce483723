"""Which calls need gradients. camshaft computes none, so PyTorch runs those."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx
from torch.autograd import forward_ad

from ._report import GraphReport

NEEDS_GRADIENTS = "its results need gradients, which camshaft does not compute. For inference, use torch.no_grad()"


def needs_gradients(*tensors: torch.Tensor | None) -> bool:
    """For an operator on these."""
    if forward_ad._current_level >= 0:
        return True
    return torch.is_grad_enabled() and any(each is not None and each.requires_grad for each in tensors)


def was_traced_with_gradients(graph: fx.Graph) -> bool:
    values = (node.meta.get("example_value") for node in graph.output_node().all_input_nodes)
    return any(isinstance(value, torch.Tensor) and value.grad_fn is not None for value in values)


def may_record_gradients(graph: fx.Graph) -> bool:
    calls = graph.find_nodes(op="call_function", target=torch._C._set_grad_enabled)
    return torch.is_grad_enabled() or any(node.args[0] for node in calls)


def unless_gradients(
    compiled: Callable[..., Any], module: fx.GraphModule, examples: Sequence[Any], report: GraphReport
) -> Callable[..., Any]:
    """Dynamo does not trace again when a weight is unfrozen, nor for the tangents of forward-mode differentiation."""
    may_record = may_record_gradients(module.graph)
    tensors = [(place, each) for place, each in enumerate(examples) if isinstance(each, torch.Tensor)]
    frozen = [place for place, tensor in tensors if may_record and not tensor.requires_grad]

    def call(*arguments: Any) -> Any:
        if forward_ad._current_level < 0 and not (frozen and any(arguments[place].requires_grad for place in frozen)):
            return compiled(*arguments)
        report.leave("the whole graph", NEEDS_GRADIENTS)
        return module.forward(*arguments)

    return call
