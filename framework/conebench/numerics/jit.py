"""Numba's `njit`, deferred until the first call, so that importing a kernel costs nothing."""

import functools
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any


class jit:
    """Decorate a kernel. It is compiled once for each installation, and kernels may call each other.

    Sums may be reordered, which lets them vectorise; NaN and infinity keep their meaning.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._is_compiled = False
        functools.update_wrapper(self, function)

    @functools.cached_property
    def _dispatcher(self) -> Any:
        import numba
        from numba.extending import typeof_impl

        # This lets one kernel call another.
        typeof_impl.register(jit)(lambda kernel, _: numba.typeof(kernel._dispatcher))
        fastmath = {"reassoc", "contract", "arcp", "nsz"}
        return numba.njit(cache=True, error_model="numpy", fastmath=fastmath)(self._function)

    def __call__(self, *args: Any) -> Any:
        if not self._is_compiled:
            import filelock
            import numba

            # One worker compiles while the others wait, and then they load its result.
            with filelock.FileLock(Path(tempfile.gettempdir(), f"conebench-numba-{os.getuid()}.lock")):
                self._dispatcher.compile(tuple(map(numba.typeof, args)))
            self._is_compiled = True
        return self._dispatcher(*args)
