"""The margin losses and one_hot, as eager PyTorch computes them.

The traced losses keep the NaN that two equal infinities make, and count the places that follow a row's last label.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import fx
from torch.nn import _reduction, functional

_REDUCTIONS = ("none", "mean", "sum")


def _reduced(losses: Any, size_average: Any, reduce: Any, reduction: str) -> Any:
    if size_average is not None or reduce is not None:
        reduction = _reduction.legacy_get_string(size_average, reduce, emit_warning=False)
    return losses if reduction == "none" else losses.sum() if reduction == "sum" else losses.mean()


def _multi_margin_loss(
    input: Any,
    target: Any,
    p: int = 1,
    margin: float = 1.0,
    weight: Any = None,
    size_average: Any = None,
    reduce: Any = None,
    reduction: str = "mean",
    *,
    dtype: torch.dtype,
) -> Any:
    scores, labels = torch.atleast_2d(input).to(dtype), target.reshape(-1, 1)
    gaps = margin - scores.gather(1, labels) + scores
    counts = (gaps > 0) & (torch.arange(scores.shape[1], device=scores.device) != labels)
    terms = gaps**p if weight is None else gaps**p * weight.reshape(-1)[labels]
    return _reduced(terms.where(counts, 0).mean(1).reshape(target.shape), size_average, reduce, reduction)


def _multilabel_margin_loss(
    input: Any,
    target: Any,
    size_average: Any = None,
    reduce: Any = None,
    reduction: str = "mean",
    *,
    dtype: torch.dtype,
) -> Any:
    scores, labels = torch.atleast_2d(input).to(dtype), torch.atleast_2d(target)
    is_listed = (labels == -1).cumsum(1) == 0
    labels = labels.where(is_listed, 0)
    matches = labels[:, :, None] == torch.arange(scores.shape[1], device=scores.device)
    is_other = ~(matches & is_listed[:, :, None]).any(1, keepdim=True)
    gaps = 1 - scores.gather(1, labels)[:, :, None] + scores[:, None]
    losses = gaps.where(is_listed[:, :, None] & is_other & (gaps > 0), 0).sum(1).mean(1)
    return _reduced(losses.reshape(input.shape[:-1]), size_average, reduce, reduction)


def _one_hot(tensor: Any, num_classes: Any = -1) -> Any:
    """PyTorch's traced form gives zeros for a class that does not exist. Looking each up refuses it, as in eager."""
    if isinstance(num_classes, int) and num_classes == -1:
        return functional.one_hot(tensor)
    classes = torch.arange(num_classes, device=tensor.device)
    return functional.one_hot(classes.index_select(0, tensor.flatten()).reshape(tensor.shape), num_classes)


def use_own_forms(module: fx.GraphModule) -> None:
    for node in module.graph.find_nodes(op="call_function", target=functional.one_hot):
        node.target = _one_hot
    forms = {
        functional.multi_margin_loss: _multi_margin_loss,
        functional.multilabel_margin_loss: _multilabel_margin_loss,
    }
    for theirs, ours in forms.items():
        for node in module.graph.find_nodes(op="call_function", target=theirs):
            node.target, node.kwargs = ours, {**node.kwargs, "dtype": node.meta["example_value"].dtype}


class OwnForms(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """For an export, which spells these out before it looks at any table of rules."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is functional.multi_margin_loss:
            return _multi_margin_loss(*args, **(kwargs or {}), dtype=args[0].dtype)
        return (_one_hot if func is functional.one_hot else func)(*args, **(kwargs or {}))


def _multilabel_margin_rule(x: Any, target: Any, reduction: int = 1) -> Any:
    return _multilabel_margin_loss(x, target, reduction=_REDUCTIONS[reduction], dtype=x.dtype)


MARGIN_RULES = {torch.ops.aten.multilabel_margin_loss.default: _multilabel_margin_rule}  # For an export.
