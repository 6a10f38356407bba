"""Keeps the prepared form of a region's weights.

Dynamo runs one graph for every module of a class, and a module's weights may be loaded anew. So each set of tensors
has a preparation of its own, which lasts until one of them is freed or moved, or PyTorch counts a write to it.

A buffer may hold a model's state, and be new on every call. So once a preparation has served only the call that made
it, the next waits until its weights come a second time."""

import operator
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import torch

from atrous import _native
from atrous._compile import Binding, Code

_version_of = operator.attrgetter("_version")


@dataclass
class Preparation:
    counted: list[bool]  # a tensor that was made in inference mode has no version
    stamp: list[int]
    storages: list[weakref.ref[torch.UntypedStorage]]  # PyTorch refuses to swap a tensor that has a weak reference
    code: Code | None = None


def _stamp(weights: Sequence[torch.Tensor], counted: list[bool]) -> list[int]:
    return [*map(torch.Tensor.data_ptr, weights), *map(_version_of, compress(weights, counted))]


class Frozen:
    def __init__(self, code: Code, binding: Binding, fixed: list[int]) -> None:
        self._code, self._binding = code, binding
        self._pick = operator.itemgetter(*fixed, fixed[0])  # with one repeated, it always gives a tuple
        self._preparations: dict[tuple[int, ...], Preparation] = {}
        self._weights_recur = True

    def code_for(self, tensors: Sequence[torch.Tensor]) -> Code | None:
        """None if a weight is not laid out as the program needs it."""
        weights = self._pick(tensors)
        key = tuple(map(id, weights))
        known, prepares = self._preparations.get(key), self._weights_recur
        self._weights_recur = False
        if known and known.stamp == _stamp(weights, known.counted):
            self._weights_recur = True
        else:
            counted, forget = [not weight.is_inference() for weight in weights], _forgetter(weakref.ref(self), key)
            storages = [weakref.ref(weight.untyped_storage(), forget) for weight in weights]
            known = self._preparations[key] = Preparation(counted, _stamp(weights, counted), storages)
            if not prepares:
                return self._code
        if known.code is None:
            known.code = _native.prepare_tensors(self._code, self._binding, list(tensors))
        return known.code


def _forgetter(owner: weakref.ref[Frozen], key: tuple[int, ...]) -> Any:
    def forget(_: object) -> None:
        if frozen := owner():
            frozen._preparations.pop(key, None)

    return forget
