"""Spending less time on imports."""

import gc
import sys
from importlib import import_module
from types import ModuleType


def import_quickly(name: str) -> ModuleType:
    """Without the garbage collector, which would rescan torch's objects. It is left as it was."""
    if name in sys.modules or not gc.isenabled():
        return import_module(name)
    gc.disable()
    try:
        return import_module(name)
    finally:
        if not gc.get_freeze_count():
            # This moves everything to the oldest generation without looking at it.
            gc.freeze()
            gc.unfreeze()
        gc.enable()


def keep_arrow_from_pandas() -> None:
    """Arrow imports pandas at its first conversion, only to recognise pandas' objects.

    After this it may not recognise them, so it is for a process that runs no user's code.
    """
    if "pandas" in sys.modules:
        return
    import numpy as np
    import pyarrow as pa

    sys.meta_path.insert(0, finder := _WithoutPandas())
    try:
        pa.array(np.zeros(1)).to_numpy()
    finally:
        sys.meta_path.remove(finder)


class _WithoutPandas:
    def find_spec(self, name: str, path: object, target: object = None, /) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name=name)
