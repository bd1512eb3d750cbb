"""`torch.compile(backend="cleat")`. AOTAutograd makes a forward and a backward graph of ATen ops.
Each is recorded once for a layout of its inputs, and then runs as one call."""

import logging
import threading
import weakref
from collections.abc import Hashable, Sequence
from typing import Any

import torch

from cleat.torch import _device_module, _rewriting
from cleat.torch._adapting import after_import, wraps

_MOST_LAYOUTS = 32  # For each graph. Those that have gone unused for longest are forgotten.
_MOST_SIGHTINGS = 4096
_log = logging.getLogger("cleat")


def _is_on_device(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.device.type == "cleat"


def _can_record(node: torch.fx.Node) -> bool:
    """Whether all that the node does is work on the device, or follows from sizes and numbers."""
    if isinstance(node.target, torch._ops.HigherOrderOperator):
        return False
    values = torch.utils._pytree.tree_leaves(node.meta.get("val"))
    tensors = [value for value in values if isinstance(value, torch.Tensor)]
    on_host = [tensor for tensor in tensors if tensor.device.type not in ("cleat", "meta")]
    if isinstance(node.target, torch._ops.OpOverload):
        is_pure = not (
            node.target._schema.is_mutable or torch.Tag.nondeterministic_seeded in node.target.tags
        )
        if node.target.namespace not in ("aten", "prims") or (on_host and not is_pure):
            return False
        if torch.Tag.inplace_view in node.target.tags:  # It changes a tensor, and not its memory.
            return False
    return all(tensor.is_cpu and tensor.dim() == 0 for tensor in on_host)


class _Recording:
    """A graph's work on inputs of one layout."""

    def __init__(self, graph: torch.fx.GraphModule, args: list[Any], inputs: list[Any]) -> None:
        with _device_module.default_stream(inputs[0].device):
            self._address = torch.ops.cleat.begin_graph(inputs[0].device.index)
            try:
                results = graph.forward(args.copy())
                self._places = [i for i, result in enumerate(results) if _is_on_device(result)]
                torch.ops.cleat.define_graph(
                    self._address, inputs, [results[i] for i in self._places]
                )
            except BaseException:
                torch.ops.cleat.delete_graph(self._address)
                raise
        deleter = weakref.finalize(self, torch.ops.cleat.delete_graph, self._address)
        deleter.atexit = False  # type: ignore[misc]
        self._results: list[Any] = [None if _is_on_device(x) else x for x in results]
        self._on_host = [i for i, x in enumerate(self._results) if isinstance(x, torch.Tensor)]
        for i in self._on_host:
            self._results[i] = self._results[i].clone()

    def run(self, inputs: list[torch.Tensor]) -> list[Any]:
        """Empties `inputs`, so that each can be freed after its last use."""
        results = self._results.copy()
        try:
            torch.ops.cleat.bind_graph.default(self._address, inputs)
            inputs.clear()
            computed = torch.ops.cleat.run_graph.default(self._address)
        except BaseException:
            torch.ops.cleat.unbind_graph(self._address)
            raise
        for place, tensor in zip(self._places, computed, strict=True):
            results[place] = tensor
        for place in self._on_host:
            results[place] = results[place].clone()
        return results


class _CompiledGraph:
    """Runs a graph by its recording for the inputs' layout, or else op by op."""

    def __init__(self, graph: torch.fx.GraphModule, examples: Sequence[Any]) -> None:
        self._boxed_call = True  # Tells AOTAutograd to pass a list, which it may empty.
        self._graph = graph
        self._on_device = [i for i, example in enumerate(examples) if _is_on_device(example)]
        self._on_host = [i for i, example in enumerate(examples) if not _is_on_device(example)]
        self._is_recordable = bool(self._on_device) and all(map(_can_record, graph.graph.nodes))
        self._recordings: dict[Hashable, _Recording] = {}
        self._sightings: set[Hashable] = set()
        self._lock = threading.Lock()
        _rewriting.rewrite(graph)

    def __call__(self, args: list[Any]) -> Any:
        if self._is_recordable:
            inputs = [args[i] for i in self._on_device]
            # AOTAutograd watches the first call through a dispatch mode.
            with self._lock, torch._C._DisableTorchDispatch():
                if recording := self._recording_for(args, inputs):
                    args.clear()
                    return recording.run(inputs)
            inputs.clear()
        return self._graph.forward(args)

    def _recording_for(self, args: list[Any], inputs: list[torch.Tensor]) -> _Recording | None:
        numbers = [args[i] for i in self._on_host]
        layout = (
            torch.ops.cleat.layout_of.default(inputs),
            *(repr(x.item() if isinstance(x, torch.Tensor) else x) for x in numbers),
        )
        recording = self._recordings.pop(layout, None)
        if recording is None:
            # Recording costs a few runs. So after the first layout, only one that recurs gets it.
            if self._recordings and layout not in self._sightings:
                if len(self._sightings) >= _MOST_SIGHTINGS:
                    self._sightings.clear()
                self._sightings.add(layout)
                return None
            try:
                recording = _Recording(self._graph, args, inputs)
            except torch.OutOfMemoryError:
                raise
            except Exception as error:  # If it is the program's own, the ops raise it again.
                _log.info("a compiled graph runs op by op: %s", error)
                self._is_recordable = False
                return None
            if len(self._recordings) >= _MOST_LAYOUTS:
                del self._recordings[next(iter(self._recordings))]
        self._recordings[layout] = recording
        return recording


def _compile(graph: torch.fx.GraphModule, examples: Sequence[Any], **options: Any) -> Any:
    from torch._dynamo.backends.common import aot_autograd
    from torch._functorch.partitioners import min_cut_rematerialization_partition

    if options:
        raise ValueError(f"the cleat backend takes no mode or options, got {options}")
    return aot_autograd(
        fw_compiler=_CompiledGraph,
        partition_fn=min_cut_rematerialization_partition,
        keep_inference_input_mutations=True,
    )(graph, examples)


def _trace_attention_backward(_: torch.Tensor, *inputs: Any, **options: Any) -> tuple[Any, ...]:
    """The gradients of the queries, keys, values and mask."""
    return tuple(None if x is None else torch.empty_like(x) for x in inputs[:4])


def _adapt_dynamo(registry: Any) -> None:
    registry.register_backend(_compile, name="cleat")

    attention_backward = torch.ops.aten._scaled_dot_product_fused_attention_overrideable_backward
    if not attention_backward.default.has_kernel_for_dispatch_key(torch._C.DispatchKey.Meta):
        # PyTorch 2.11 lacks it.
        registry.cleat_meta = torch.library.Library("aten", "IMPL", "Meta")
        registry.cleat_meta.impl(attention_backward.default, _trace_attention_backward)

    # Tracing would take any convolution of ours to give contiguous images, and add copies.
    @wraps(torch._C, "_conv_determine_backend_memory_format")
    def format_of(original: Any, images: torch.Tensor, weight: torch.Tensor, backend: Any) -> Any:
        from torch._prims_common import suggest_memory_format

        is_ours = backend == torch._C._ConvBackend.Overrideable
        formats = suggest_memory_format(images), suggest_memory_format(weight)
        if is_ours and torch.channels_last in formats:
            return torch.channels_last
        return original(images, weight, backend)


def register_on_import() -> None:
    after_import({"torch._dynamo.backends.registry": _adapt_dynamo})
