"""Keeps the prepared form of a region's weights.

Dynamo runs one graph for every module of a class, and a module's weights may be loaded anew. So each set of tensors
has a preparation of its own, which lasts until one of them dies or PyTorch counts a write to it."""

import operator
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from atrous import _native
from atrous._compile import Binding, Code

_version_of = operator.attrgetter("_version")


class Preparation(NamedTuple):
    code: Code
    versions: list[int] | None  # None if a tensor was made in inference mode, and so has none
    references: list[weakref.ref[torch.Tensor]]


class Frozen:
    def __init__(self, code: Code, binding: Binding, fixed: list[int]) -> None:
        self._code, self._binding = code, binding
        self._pick = operator.itemgetter(*fixed, fixed[0])  # with one repeated, it always gives a tuple
        self._preparations: dict[tuple[int, ...], Preparation] = {}

    def code_for(self, tensors: Sequence[torch.Tensor]) -> Code | None:
        """None if a weight is not laid out as the program needs it."""
        weights = self._pick(tensors)
        key = tuple(map(id, weights))
        known = self._preparations.get(key)
        if known and (known.versions is None or known.versions == list(map(_version_of, weights))):
            return known.code
        del known
        self._preparations.pop(key, None)  # before the new one takes as much memory again
        versions = None if any(weight.is_inference() for weight in weights) else list(map(_version_of, weights))
        code = _native.prepare_tensors(self._code, self._binding, list(tensors))
        if code is not None:
            forget = _forgetter(weakref.ref(self), key)
            self._preparations[key] = Preparation(code, versions, [weakref.ref(weight, forget) for weight in weights])
        return code


def _forgetter(owner: weakref.ref[Frozen], key: tuple[int, ...]) -> Any:
    def forget(_: object) -> None:
        if frozen := owner():
            frozen._preparations.pop(key, None)

    return forget
