"""The options of a framework's back end: the library's own, the cache, and what to say of ops that it leaves."""

import contextlib
import logging
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from . import _native
from ._compile import Code, Leaf, compile_code

LIBRARY_OPTIONS = ("threads", "cores", "cpu", "strategy", "exact", "optimize", "engine")
OPTIONS = (*LIBRARY_OPTIONS, "cache", "cache_mib", "log", "strict")
OFF = ("", "0", "false", "no", "off")

_logger = logging.getLogger("atrous")
left_to_frameworks: dict[str, None] = {}  # in the order of their reports


def _switch(options: Mapping[str, Any], name: str) -> bool:
    return bool(options.get(name, os.environ.get(f"ATROUS_{name.upper()}", "").lower() not in OFF))


def _cache_folder(given: Any) -> Path | None:
    if not given or str(given).lower() in OFF:
        return None
    if given is True or str(given).lower() in ("1", "true", "yes", "on"):
        given = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "atrous", "programs")
    try:
        return Path(given).expanduser()
    except RuntimeError:  # the user has no home, as in many containers
        return None


def _cache_bytes(given: Any) -> float:
    try:
        return float(given) * 2**20
    except ValueError:
        raise _native.Error(f"cache_mib, or ATROUS_CACHE_MIB, must be a number of MiB, but is {given!r}") from None


class Settings:
    def __init__(self, framework: str, options: Mapping[str, Any], also: tuple[str, ...] = ()) -> None:
        """`also` names the options that the back end reads itself."""
        if unknown := [name for name in options if name not in OPTIONS]:
            raise _native.Error(f"unknown option {unknown[0]!r}: the options are {', '.join(OPTIONS + also)}")
        self.framework = framework
        self.library = {name: options[name] for name in LIBRARY_OPTIONS if name in options}
        self.strict = _switch(options, "strict")
        self._log_level = logging.WARNING if _switch(options, "log") else logging.DEBUG
        self.cache = _cache_folder(options.get("cache", os.environ.get("ATROUS_CACHE", True)))
        self.cache_bytes = _cache_bytes(options.get("cache_mib", os.environ.get("ATROUS_CACHE_MIB") or 1024))
        self._reported: set[str] = set()
        if self.library:  # a wrong value is the caller's error, and no reason to fall back on the framework
            compile_code("ENTRY check { x = f32[] parameter(0) }", **self.library)

    def report(self, what: str, why: str, line: str, by_design: bool = False) -> None:
        """Says that something is left to the framework."""
        message = f"{line}: atrous leaves {what} to {self.framework}: {why}"
        if self.strict and not by_design:
            raise _native.UnsupportedError(message)
        if message not in self._reported:
            self._reported.add(message)
            left_to_frameworks[what] = None
            _logger.log(self._log_level, "%s", message)

    def compile(
        self, text: str, leaves: Iterable[Leaf], pairs: Iterable[tuple[int, int]], fixed: Iterable[int] = ()
    ) -> Code:
        if self.cache:
            try:
                self.cache.mkdir(0o700, parents=True, exist_ok=True)
                code = compile_code(text, leaves, pairs, fixed=fixed, cache=self.cache, **self.library)
                _trim(self.cache, self.cache_bytes)
                return code
            except OSError as error:
                _logger.log(self._log_level, "atrous goes on without its cache: %s", error)
                self.cache = None
        return compile_code(text, leaves, pairs, fixed=fixed, **self.library)


def _trim(folder: Path, limit: float) -> None:
    """Removes the entries that were read longest ago. Another process may be doing the same."""
    with contextlib.suppress(FileNotFoundError):
        entries = sorted(
            ((path.stat(), path) for path in folder.glob("*.atrous")), key=lambda entry: -entry[0].st_atime
        )
        for status, path in entries:
            limit -= status.st_size
            if limit < 0:
                path.unlink()
