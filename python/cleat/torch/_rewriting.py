"""Changes to a graph of ATen ops before it runs."""

import operator

import torch
from torch.fx import Graph, Node

aten = torch.ops.aten


def _allow_any_strides(graph: Graph) -> None:
    """The strides of our results need not be those that were traced."""
    for node in graph.nodes:
        if node.target in (aten.view.default, aten._unsafe_view.default):
            node.target = aten.reshape.default


def _weight_gradient_beside(total: Node) -> Node | None:
    """If `total` is dy.sum(0, keepdim=True), a node that is dy.t() @ x."""
    dy, *options = total.args
    value = dy.meta.get("val") if isinstance(dy, Node) else None
    if not isinstance(dy, Node) or value is None or options != [[0], True]:
        return None
    if value.dim() != 2 or value.device.type != "cleat" or not value.is_floating_point():
        return None
    if total.meta["val"].dtype not in (
        value.dtype,
        torch.promote_types(value.dtype, torch.float32),
    ):
        return None
    for turned in dy.users:
        for product in turned.users if turned.target is aten.t.default else ():
            if product.target is aten.mm.default and product.args[0] is turned:
                return product
    return None


def _resting_on(first: Node, until: Node) -> list[Node]:
    """`first`, and the nodes before `until` that need its result, in order."""
    found = [first]
    node = first.next
    while node < until and node.op != "root":
        if any(source in found for source in node.all_input_nodes):
            found.append(node)
        node = node.next
    return found


def _sum_biases_in_matmuls(graph: Graph) -> None:
    """A sum in a matmul has another order, so the fuser may not put it there, but we may ask."""
    for total in graph.find_nodes(op="call_function", target=aten.sum.dim_IntList):
        if (product := _weight_gradient_beside(total)) is None:
            continue
        waiting = _resting_on(total, until=product)
        if product.args[1] in waiting:
            continue
        with graph.inserting_before(product):
            both = graph.call_function(
                torch.ops.cleat.weight_and_bias_gradients.default,
                (total.args[0], product.args[1], total.meta["val"].dtype),
            )
            results = [graph.call_function(operator.getitem, (both, i)) for i in range(2)]
        for node in waiting[1:]:
            product.prepend(node)
        for old, new in zip((product, total), results, strict=True):
            new.meta = old.meta
            old.replace_all_uses_with(new)
            graph.erase_node(old)


def rewrite(module: torch.fx.GraphModule) -> None:
    """From then on, its `forward` takes a list of the arguments, and empties that."""
    module.graph.set_codegen(torch.fx.graph._BoxedCodeGen())
    _allow_any_strides(module.graph)
    _sum_biases_in_matmuls(module.graph)
    module.recompile()
