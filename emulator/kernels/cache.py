"""Keep kernels' machine code between processes, since compiling takes seconds.

Numba's own cache would give wrong results: it overlooks changes in other files, and runs damaged
entries. This one rests on numba's private names. Nothing depends on it: what cannot be read is
compiled again, and what cannot be written is not kept.
"""

import os
import pickle
import sys
import uuid
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core import serialize, sigutils
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.dispatcher import Dispatcher
from numba.core.extending import _Intrinsic
from numba.core.runtime import rtsys
from numba.core.types.containers import BaseTuple

from emulator.core.arrays import checksum
from emulator.core.scratch import cache_folder


class KernelCache(NullCache):  # type: ignore[misc]
    """What numba asks before it compiles a kernel, and tells afterwards."""

    def __init__(self, compiled: Any) -> None:
        self._kernel = compiled

    def load_overload(self, *arguments: Any) -> Any:
        with suppress(Exception):  # a later numba may work otherwise, and then compiles anew
            signature, context = arguments
            if (content := read_entry(self._entry_name(signature))) is not None:
                # Loaded code needs only numba's runtime. Its compiler takes a second to start.
                rtsys.initialize(context)
                return CompileResult._rebuild(context, *pickle.loads(content))
        return None

    def save_overload(self, *arguments: Any) -> None:
        with suppress(Exception):
            signature, result = arguments
            holds_addresses = result.library.has_dynamic_globals  # useless in other processes
            if not holds_addresses and not result.lifted:
                write_entry(self._entry_name(signature), serialize.dumps(result._reduce()))

    def _entry_name(self, signature: Any) -> str:
        argument_types, _ = sigutils.normalize_signature(signature)
        return fingerprint(self._kernel, tuple(argument_types))


# Each entry is one file that appears whole, so processes need no lock and no common index.

SUFFIX = ".emulator-kernel"
MOST_ENTRIES = 1000  # one version of the package on one kind of processor needs a few dozen


def read_entry(name: str) -> bytes | None:
    """Return what was written under this name, or None if it is absent or damaged."""
    path = cache_folder() / f"{name}{SUFFIX}"
    try:
        seal, _, content = path.read_bytes().partition(b"\n")
    except OSError:
        return None
    if seal != _seal(name, content):
        return None
    with suppress(OSError):
        os.utime(path)  # entries in use are the last to be removed
    return content


def write_entry(name: str, content: bytes) -> None:
    """Keep `content` under this name if the folder can be written, and make room for it."""
    folder = cache_folder()
    partial = folder / f"partial-{uuid.uuid4().hex}{SUFFIX}"
    with suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            partial.write_bytes(_seal(name, content) + b"\n" + content)
            partial.replace(folder / f"{name}{SUFFIX}")
        finally:
            partial.unlink(missing_ok=True)
        _remove_least_used(folder)


def _seal(name: str, content: bytes) -> bytes:
    """The name is sealed too, so that a sound file under another's name is not taken for it."""
    return checksum(name.encode() + content).encode()


def _remove_least_used(folder: Path) -> None:
    entries = list(folder.glob(f"*{SUFFIX}"))
    if len(entries) > MOST_ENTRIES:
        entries.sort(key=lambda path: path.stat().st_mtime)
        for path in entries[:-MOST_ENTRIES]:
            path.unlink(missing_ok=True)


# Numba freezes into a kernel every kernel that it calls, every constant that it reads and the
# layout of every NamedTuple, from whichever file. A fingerprint follows those names through the
# code that is loaded. It holds no path, date or line number, so copies of the package agree on it.

# Their code is told by their versions.
LIBRARIES = frozenset({"llvmlite", "numba", "numpy", *sys.stdlib_module_names})
NUMBA_SETTINGS = (
    "BOUNDSCHECK",
    "DEBUGINFO_DEFAULT",
    "LOOP_VECTORIZE",
    "OPT",
    "SLP_VECTORIZE",
    "USING_SVML",
)


def fingerprint(kernel: Any, argument_types: tuple[Any, ...]) -> str:
    """Return a digest that changes whenever the kernel's machine code for these types may."""
    processor = kernel.targetctx.codegen().magic_tuple()  # system, model and instruction sets
    versions = (sys.version, llvmlite.__version__, numba.__version__, np.__version__)
    settings = tuple(getattr(numba.config, name, None) for name in NUMBA_SETTINGS)
    words = _Description().of((processor, versions, settings, kernel, argument_types))
    return checksum("\n".join(words).encode())


class _Description:
    """One walk through the things that a kernel refers to."""

    def __init__(self) -> None:
        self._visited: set[FunctionType | type] = set()

    def of(self, thing: Any) -> Iterator[str]:
        yield type(thing).__name__
        match thing:
            case Dispatcher():
                yield from self.of((thing.targetoptions, thing.py_func))
            case _Intrinsic():
                yield from self.of(thing._defn)
            case FunctionType():
                yield from self._function(thing)
            case CodeType():
                yield (thing.co_code + thing.co_exceptiontable).hex()
                names = (thing.co_names, thing.co_varnames, thing.co_freevars)
                yield from self.of((names, thing.co_consts))
            case ModuleType():
                yield thing.__name__
            case type():
                yield from self._class(thing)
            case property():
                yield from self.of(thing.fget)
            case BaseTuple():  # its own text leaves out a NamedTuple's field names
                yield from self.of((getattr(thing, "instance_class", None), tuple(thing)))
            case np.ndarray() | np.generic():
                yield f"{thing.dtype} {thing.shape} {checksum(thing.tobytes())}"
            case dict():
                yield from self.of(tuple(thing.items()))
            case frozenset() | set():
                yield from self.of(sorted(thing, key=repr))
            case tuple() | list():
                yield from self._class(type(thing))
                yield str(len(thing))
                for item in thing:
                    yield from self.of(item)
            case _:
                yield repr(thing)
                yield from self._class(type(thing))

    def _class(self, kind: type) -> Iterator[str]:
        """A NamedTuple matters for its fields, and a helper that writes code for its methods."""
        yield f"{kind.__module__}.{kind.__qualname__}"
        if _is_library(kind.__module__) or kind in self._visited:
            return
        self._visited.add(kind)
        fields = (getattr(kind, "_fields", None), getattr(kind, "_field_defaults", None))
        methods = [m for m in vars(kind).values() if isinstance(m, FunctionType | property)]
        yield from self.of((fields, methods))

    def _function(self, function: FunctionType) -> Iterator[str]:
        yield f"{function.__module__}.{function.__qualname__}"
        if _is_library(function.__module__) or function in self._visited:
            return
        self._visited.add(function)
        enclosed = [cell.cell_contents for cell in function.__closure__ or ()]
        yield from self.of((function.__code__, function.__defaults__, enclosed))
        yield from self._named(_names_in(function.__code__), function.__globals__, modules=())

    def _named(
        self, names: list[str], namespace: dict[str, Any], modules: tuple[ModuleType, ...]
    ) -> Iterator[str]:
        """Describe what the names mean in a namespace, and in the modules that they lead to."""
        for name in names:
            if name not in namespace:
                continue
            value = namespace[name]
            yield from self.of((name, value))
            is_ours = isinstance(value, ModuleType) and not _is_library(value.__name__)
            if is_ours and value not in modules:
                yield from self._named(names, vars(value), (*modules, value))


def _is_library(module: str | None) -> bool:
    return (module or "").partition(".")[0] in LIBRARIES


def _names_in(code: CodeType) -> list[str]:
    """List the global and attribute names that the code and its inner functions use."""
    names = list(code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            names += _names_in(constant)
    return names
