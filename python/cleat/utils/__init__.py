"""Helpers for training."""

from cleat.utils import data

__all__ = ["data"]
