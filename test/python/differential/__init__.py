"""The kinds of case of differential_test.py. Each takes a `Case`, and raises if cleat is wrong."""

from differential import arrays, elementwise, images, layers, sums
from differential.case import Case

KINDS = {
    kind.__name__: kind
    for kind in (
        elementwise.unary,
        elementwise.binary,
        elementwise.update,
        elementwise.formula,
        elementwise.choice,
        elementwise.conversion,
        sums.reduction,
        sums.spread,
        sums.product,
        arrays.making,
        arrays.manipulation,
        arrays.indexing,
        arrays.gathering,
        layers.softmax,
        layers.loss,
        layers.label_loss,
        layers.norm,
        images.convolution,
        images.pooling,
    )
}

__all__ = ["KINDS", "Case"]
