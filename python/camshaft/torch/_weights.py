"""A part's parameters and buffers: which its engine holds copies of, where they lie, and whether they have changed.

PyTorch cannot tell of a write through an address that was taken earlier, as by DLPack, a CUDA graph or a custom kernel.
So an engine either reads a weight where PyTorch keeps it, or holds a copy while each call fingerprints the original.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import fx

from .. import _native
from ..errors import InvalidArgumentError
from ._values import axes_of, example_of, memory_order, value_of

aten = torch.ops.aten
Arguments = tuple[Any, ...]

# A product of so few rows takes as long as reading its matrix, which a fingerprint would do a second time.
_FEW_ROWS = 16
_SMALL_BYTES = 1 << 16
_LARGE_BYTES = 1 << 20  # A smaller matrix is quickly checked, and its copy may let two products share a kernel.
_PRODUCTS = (aten.mm.default, aten.addmm.default)


def has_fixed_layout(value: Any) -> bool:
    if not isinstance(value, torch.Tensor) or value._has_symbolic_sizes_strides or value.numel() == 0:
        return False
    return value.is_contiguous() or memory_order(value) is not None


def _is_view(node: fx.Node) -> bool:
    return getattr(node.target, "is_view", False) or node.target in (aten._unsafe_view.default, operator.getitem)


def _readers(node: fx.Node) -> Iterator[tuple[fx.Node, fx.Node]]:
    """Each operator that reads the node's elements, with the view of them that it takes."""
    for user in node.users:
        yield from _readers(user) if _is_view(user) else [(user, node)]


def _has_few_rows(product: fx.Node) -> bool:
    return product.target in _PRODUCTS and (example_of(value_of(product).shape[0]) or 0) <= _FEW_ROWS


def _gains_from_a_copy(reader: fx.Node, operand: fx.Node) -> bool:
    if reader.target in (aten.embedding.default, aten.index_select.default, aten.index.Tensor):
        return False
    return not (_has_few_rows(reader) and operand is reader.args[-1])


def _follows_a_norm(node: fx.Node) -> bool:
    while _is_view(node) or node.target is aten.clone.default:
        node = node.all_input_nodes[0]
    return "norm" in str(node.target)


def _would_be_copied_as_it_is(reader: fx.Node, operand: fx.Node) -> bool:
    """On a GPU, for a linear layer that no norm is folded into, and whose result is not cut into heads or halves."""
    if reader.target not in _PRODUCTS or operand is not reader.args[-1] or not has_fixed_layout(value_of(operand)):
        return False
    matrix = value_of(operand)
    depth, columns = matrix.shape
    is_plain = matrix.element_size() == 2 and matrix.stride() == (1, depth) and depth % 8 == columns % 8 == 0
    stays_whole = all(axes_of(value_of(view))[-1:] == (columns,) for _, view in _readers(reader))
    return is_plain and matrix.nbytes >= _LARGE_BYTES and stays_whole and not _follows_a_norm(reader.args[-2])


def _can_be_refitted(value: torch.Tensor) -> bool:
    return bool(value.is_floating_point() and value.element_size() >= 2)


def worth_holding(weights: Sequence[fx.Node], *, reads_matrices_in_place: bool) -> set[fx.Node]:
    """A copy can be folded, merged with others and laid out for its kernel, but has to be checked at each call."""
    floats = {node for node in weights if _can_be_refitted(value_of(node))}
    gaining = {node for node in floats if any(_gains_from_a_copy(*use) for use in _readers(node))}
    fed = {node for node in floats - gaining if value_of(node).nbytes > _SMALL_BYTES}
    # Beside fed matrices alone, as in a decoder's step, gains and biases are not worth making the call wait.
    if fed and all(value_of(node).ndim < 2 for node in gaining):
        return set()
    if reads_matrices_in_place:
        fed |= {node for node in gaining if all(_would_be_copied_as_it_is(*use) for use in _readers(node))}
    return floats - fed


def few_rows_first(nodes: Sequence[fx.Node]) -> list[fx.Node]:
    """Products of few rows that wait for no larger one, as a diffusion model's conditioning, stream best in a row."""
    late: set[fx.Node] = set()
    for node in nodes:
        is_large = node.target is aten.convolution.default or (node.target in _PRODUCTS and not _has_few_rows(node))
        if is_large or not late.isdisjoint(node.all_input_nodes):
            late.add(node)
    first: set[fx.Node] = set()
    for node in reversed(nodes):
        if node in first or (node not in late and _has_few_rows(node)):
            first.update((node, *node.all_input_nodes))
    return sorted(nodes, key=lambda node: node not in first)


def as_traced(arguments: Arguments, inputs: Sequence[fx.Node], places: Sequence[int]) -> Arguments:
    """For a graph with no guard on its weights: Dynamo does not notice when `.data` is replaced by another form."""
    conformed = list(arguments)
    for place in places:
        given, traced = arguments[place], value_of(inputs[place])
        if (given.dtype, given.device, given.shape) != (traced.dtype, traced.device, traced.shape):
            raise InvalidArgumentError(
                f"the weight '{inputs[place].name}' was {traced.dtype}{list(axes_of(traced))} on {traced.device} when "
                f"it was compiled, and is now {given.dtype}{list(given.shape)} on {given.device}; call "
                "torch.compiler.reset() after such a change"
            )
        if given.stride() != traced.stride():
            conformed[place] = given.new_empty_strided(given.shape, traced.stride()).copy_(given.detach())
    return tuple(conformed)


def locate(arguments: Arguments, places: Sequence[int]) -> _native.Weights:
    weights = _native.weights_create(torch.Tensor.__dlpack_c_exchange_api__, arguments, places)
    _native.weights_find(weights, arguments)
    return weights
