"""Keeps attention and resizing whole while PyTorch traces.

It would spell out resizing as gathers, and attention with some masks as products in float32.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import fx
from torch.nn.functional import interpolate, scaled_dot_product_attention

from ._gradients import needs_gradients
from ._losses import use_own_forms
from ._values import axes_of, memory_order


def _attend(query: Any, key: Any, value: Any, mask: Any, is_causal: bool, scale: Any, enable_gqa: bool) -> Any:
    return scaled_dot_product_attention(query, key, value, mask, 0.0, is_causal, scale=scale, enable_gqa=enable_gqa)


def _resize(x: Any, sizes: Any, mode: str, align_corners: bool | None) -> Any:
    return interpolate(x, sizes, mode=mode, align_corners=align_corners).contiguous()


_LIBRARY = torch.library.Library("camshaft", "DEF")
_LIBRARY.define("attention(Tensor q, Tensor k, Tensor v, Tensor? mask, bool causal, float? scale, bool gqa) -> Tensor")
_LIBRARY.impl("attention", _attend, "CompositeExplicitAutograd")
torch.library.register_fake("camshaft::attention", _attend, lib=_LIBRARY)
ATTENTION = torch.ops.camshaft.attention.default
_LIBRARY.define("resize(Tensor x, SymInt[] sizes, str mode, bool? align_corners) -> Tensor")
_LIBRARY.impl("resize", _resize, "CompositeExplicitAutograd")
torch.library.register_fake("camshaft::resize", lambda x, sizes, *_: x.new_empty(*x.shape[:2], *sizes), lib=_LIBRARY)
RESIZE = torch.ops.camshaft.resize.default
_LINEAR = ("linear", "bilinear", "trilinear")
RESIZE_MODES = {"nearest": "nearest", "bicubic": "cubic"} | dict.fromkeys(_LINEAR, "linear")


def _whole_attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: Any = 0.0,
    is_causal: Any = False,
    *,
    scale: Any = None,
    enable_gqa: bool = False,
) -> Any:
    tensors = [query, key, value, attn_mask]
    is_plain = all(each.ndim == 4 and axes_of(each)[0] == axes_of(query)[0] for each in tensors[:3])
    if not is_plain or needs_gradients(*tensors) or dropout_p != 0:
        return scaled_dot_product_attention(*tensors, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa)
    if torch.is_autocast_enabled(query.device.type):
        dtype, kept = torch.get_autocast_dtype(query.device.type), (torch.bool, torch.float64)
        tensors = [each if each is None or each.dtype in kept else each.to(dtype) for each in tensors]
    return ATTENTION(*tensors, bool(is_causal), None if scale is None else float(scale), enable_gqa)


def _sizes_alone(x: Any, size: Any, factor: Any, mode: str) -> list[Any] | None:
    """The result's sizes, if they say all. A factor such as 1.5 also moves the samples, and so does rounding."""
    given = factor if size is None else size
    numbers = list(given) if isinstance(given, list | tuple) else [given] * (x.ndim - 2)
    if size is None:
        is_whole = all(isinstance(each, int | float) and each % 1 == 0 for each in numbers)
        return [old * int(each) for old, each in zip(x.shape[2:], numbers, strict=True)] if is_whole else None
    if mode != "nearest":
        return numbers if all(isinstance(each, int | torch.SymInt) for each in numbers) else None
    pairs = zip(numbers, axes_of(x)[2:], strict=True)
    return (
        numbers if all(isinstance(new, int) and isinstance(old, int) and new % old == 0 for new, old in pairs) else None
    )


def linear_by_factor(x: Any, factor: Any, goes_by_sizes: bool, align_corners: bool | None) -> Any:
    """PyTorch's traced form takes the difference of two pixels, which makes NaN of an infinity."""
    factors = list(factor) if isinstance(factor, list | tuple) else [factor] * (x.ndim - 2)
    sizes = [torch.sym_int(old * each) for old, each in zip(x.shape[2:], factors, strict=True)]
    if goes_by_sizes:
        return RESIZE(x, sizes, _LINEAR[x.ndim - 3], align_corners)
    result = x.to(torch.promote_types(x.dtype, torch.float32))
    kept = [isinstance(new, int) and new == old for new, old in zip(sizes, axes_of(x)[2:], strict=True)]
    for axis, (size, each, is_kept) in enumerate(zip(sizes, factors, kept, strict=True), 2):
        if is_kept and (x.is_cpu or all(kept)):  # PyTorch copies these.
            continue
        places = ((torch.arange(size, dtype=result.dtype, device=x.device) + 0.5) * (1 / each) - 0.5).clamp(min=0)
        before = places.long()
        share = (places - before).reshape(-1, *[1] * (x.ndim - axis - 1))
        near, far = (result.index_select(axis, at.clamp(max=x.shape[axis] - 1)) for at in (before, before + 1))
        result = near * (1 - share) + far * share
    return result.to(x.dtype)


def _whole_interpolation(
    input: Any,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
    *,
    dtype: torch.dtype,
    layout: torch.memory_format,
) -> Any:
    is_plain = mode in RESIZE_MODES and not antialias and not needs_gradients(input)
    sizes = _sizes_alone(input, size, scale_factor, mode) if is_plain and dtype.is_floating_point else None
    if sizes is None and size is None and is_plain and dtype.is_floating_point and mode in _LINEAR:
        goes_by_sizes = bool(align_corners or recompute_scale_factor)
        resized = linear_by_factor(input.to(dtype), scale_factor, goes_by_sizes, align_corners)
        return resized.contiguous(memory_format=layout)
    if sizes is None:
        return interpolate(input, size, scale_factor, mode, align_corners, recompute_scale_factor, antialias)
    return RESIZE(input.to(dtype), sizes, mode, align_corners).contiguous(memory_format=layout)


def keep_whole(module: fx.GraphModule) -> None:
    for node in module.graph.find_nodes(op="call_function", target=scaled_dot_product_attention):
        node.target = _whole_attention
    for node in module.graph.find_nodes(op="call_function", target=interpolate):
        traced = node.meta["example_value"]
        layouts = {(0, 2, 3, 1): torch.channels_last, (0, 2, 3, 4, 1): torch.channels_last_3d}
        layout = layouts.get(memory_order(traced) or (), torch.contiguous_format)
        node.target, node.kwargs = _whole_interpolation, {**node.kwargs, "dtype": traced.dtype, "layout": layout}
    use_own_forms(module)
    module.recompile()
