"""Optimizers, with PyTorch's names, arguments and rules."""

from cleat.optim import lr_scheduler
from cleat.optim._optimizers import SGD, Adadelta, Adagrad, Adam, AdamW, Optimizer, RMSprop

__all__ = [
    "Adadelta", "Adagrad", "Adam", "AdamW", "Optimizer", "RMSprop", "SGD", "lr_scheduler",
]  # fmt: skip
