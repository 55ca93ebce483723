"""The back end of torch.compile."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.source import is_from_unspecialized_param_buffer_source
from torch._functorch.aot_autograd import make_boxed_func
from torch._subclasses.fake_tensor import unset_fake_temporarily

from .._options import BuildOptions, to_native
from ._built import Setting
from ._collector import collector_paused
from ._fetching import fetching_weights
from ._gradients import NEEDS_GRADIENTS, may_record_gradients, unless_gradients, was_traced_with_gradients
from ._operators import decompositions
from ._partition import device_of, partition
from ._record import record
from ._report import GraphReport, new_report
from ._shortcut import shortcut_of
from ._tf32 import tf32_switches
from ._translate import Translator
from ._whole import keep_whole

aten = torch.ops.aten

# PyTorch decides these, or they would change what the graph takes and gives.
_OWN_OPTIONS = {
    *("device", "profiles", "min_shapes", "opt_shapes", "max_shapes", "max_batch", "io_types", "io_names"),
    *("extra_inputs", "extra_outputs", "drop_outputs", "refit", "refit_weights", "strip_weights"),
}


def _weight_places(graph: fx.Graph, examples: Sequence[Any]) -> set[int]:
    """Of parameters and buffers among the graph's inputs."""
    places = set()
    for place, (node, example) in enumerate(zip(graph.find_nodes(op="placeholder"), examples, strict=True)):
        source = getattr(node.meta.get("grapharg"), "source", None)
        is_owned = source is not None and is_from_unspecialized_param_buffer_source(source)
        if type(example) is torch.nn.Parameter or (type(example) is torch.Tensor and is_owned):
            places.add(place)
    return places


def _weights_in(graph: fx.Graph, places: set[int]) -> set[fx.Node]:
    written = {node.args[0] for node in graph.find_nodes(op="call_function", target=aten.copy_.default)}
    inputs = graph.find_nodes(op="placeholder")
    return {node for node in inputs if getattr(node.meta.get("desc"), "idx", None) in places} - written


def _in_pytorch(module: fx.GraphModule, report: GraphReport, reason: str) -> Callable[..., Any]:
    report.leave("the whole graph", reason)
    forward: Callable[..., Any] = module.forward
    return forward


@collector_paused()
def backend(
    module: fx.GraphModule,
    examples: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """`options` are those of `camshaft.build`, and `hold_weights`. Kernels are timed in the "max-autotune" modes."""
    chosen = ({} if (mode or "").startswith("max-autotune") else {"optimization_level": 0}) | dict(options or {})
    holds_weights = bool(chosen.pop("hold_weights", True))
    if refused := sorted(_OWN_OPTIONS.intersection(chosen)):
        raise TypeError(f"the option '{refused[0]}' has no meaning under torch.compile; use camshaft.build for it")
    to_native(chosen, BuildOptions)
    report = new_report()
    if was_traced_with_gradients(module.graph):
        return _in_pytorch(module, report, NEEDS_GRADIENTS)
    places = _weight_places(module.graph, examples)
    keep_whole(module)

    def divide(traced: fx.GraphModule, weights: set[fx.Node]) -> fx.GraphModule:
        device = device_of(traced.graph)
        if device.type not in ("cpu", "cuda"):
            report.leave("the whole graph", f"camshaft does not run on {device}")
            return traced
        has_tf32 = device.type == "cuda" and chosen.keys().isdisjoint(("tf32", "precision"))
        tf32 = tf32_switches(traced.graph) if has_tf32 else {}
        with unset_fake_temporarily():
            return partition(Setting(traced, weights, device, chosen, holds_weights, Translator(), report, tf32))

    def for_inference(traced: fx.GraphModule, _examples: Any) -> Any:
        return make_boxed_func(divide(traced, _weights_in(traced.graph, places)).forward)

    if (recorded := record(module, examples)) is not None:
        inputs = recorded.graph.find_nodes(op="placeholder")
        divided = divide(recorded, {inputs[place] for place in places})
        compiled, shortcut = (
            divided.forward,
            None if may_record_gradients(module.graph) else shortcut_of(divided, places),
        )
    else:
        compiler = aot_autograd(
            fw_compiler=lambda traced, _: make_boxed_func(_in_pytorch(traced, report, NEEDS_GRADIENTS)),
            inference_compiler=for_inference,
            decompositions=decompositions(for_export=False),
            keep_inference_input_mutations=True,
        )
        compiled, shortcut = compiler(module, examples), None
    compiled = unless_gradients(compiled, module, examples, report)
    return fetching_weights(compiled, shortcut, module, examples, places, backend)
