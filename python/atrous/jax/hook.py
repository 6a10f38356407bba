"""Takes each module on its way to XLA's compiler, and hands XLA a copy that calls atrous."""

import functools
import hashlib
import inspect
import os
import re
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

import jax

from atrous import _native
from atrous._settings import OFF, Settings

# The one private name of JAX that we lean on. It comes before JAX's persistent cache, whose keys therefore tell our
# executables from XLA's own.
PLACE, NAME = "jax._src.compiler", "compile_or_get_cached"
PARAMETERS = ["backend", "computation", "devices", "compile_options", "host_callbacks", "executable_devices"]
MARK = re.compile(r"_atrous[0-9a-f]{8}")


@dataclass
class Requests:
    default: Settings | None = None  # for every function that has no mark
    even_tiny: bool = False
    marks: dict[str, Settings] = field(default_factory=dict)
    warned: bool = False

    def marked(self, name: str) -> Settings | None:
        found = MARK.findall(name)
        return self.marks.get(found[-1]) if found else None


_requests = Requests()


def obey_environment() -> None:
    if os.environ["ATROUS_JAX"].strip().lower() not in OFF and not _requests.default:
        take_all(Settings("XLA", {}))


def take_all(settings: Settings) -> None:
    _requests.default = settings
    _requests.even_tiny = os.environ.get("ATROUS_JAX", "").strip().lower() == "all"
    _install()


def mark(name: str, options: Mapping[str, Any]) -> str:
    """A name that asks for these options. A function's name survives grad, vmap and an outer jit."""
    suffix = "_atrous" + hashlib.sha256(repr(sorted(options.items())).encode()).hexdigest()[:8]
    _requests.marks[suffix] = Settings("XLA", options)
    _install()
    return name + suffix


def _warn_once(what: str, error: Exception) -> None:
    if not _requests.warned:
        _requests.warned = True
        warnings.warn(f"atrous leaves {what} to XLA, with JAX {jax.__version__}: {error!r}", RuntimeWarning, 2)


@functools.cache
def _install() -> None:
    try:
        compiler = import_module(PLACE)
        original = getattr(compiler, NAME)
        signature = inspect.signature(original)
        if list(signature.parameters)[: len(PARAMETERS)] != PARAMETERS:
            raise TypeError(f"{NAME} takes {signature}")
        from .rewrite import compile_module
    except Exception as error:
        _warn_once("everything", error)
        return

    @functools.wraps(original)
    def compile_with_atrous(*args: Any, **kwargs: Any) -> Any:
        given = signature.bind(*args, **kwargs).arguments
        backend, computation, _, compile_options, callbacks, devices = (given[name] for name in PARAMETERS)

        def in_xla(module: Any, options: Any) -> Any:
            return original(**given | {"computation": module, "compile_options": options})

        def uncached(module: Any, options: Any) -> Any:
            return backend.compile_and_load(module, devices, options, callbacks)

        failure = None
        try:
            if backend.platform == "cpu" and (
                ours := compile_module(computation, compile_options, _requests, in_xla, uncached)
            ):
                return ours
        except _native.UnsupportedError:  # from the strict option
            raise
        except Exception as error:
            failure = error
        executable = in_xla(computation, compile_options)  # if this fails too, the fault was not ours
        if failure:
            _warn_once("whatever fails so", failure)
        return executable

    setattr(compiler, NAME, compile_with_atrous)
