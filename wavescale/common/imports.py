"""Importing torch without the garbage collector, which would rescan its objects again and again."""

import gc
import sys
from importlib import import_module
from types import ModuleType


def import_quickly(name: str) -> ModuleType:
    """`import_module`, which leaves the collector as it was set."""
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
