"""`model=package.module:Class`: a user's own module, and its keys."""

import ast
import hashlib
import inspect
import json
import os
import pkgutil
import sys
import textwrap
from dataclasses import dataclass, field
from typing import Any, Self

from wavescale.common.errors import UserError
from wavescale.models.config.base import ModelConfig

_FROM_THE_DATA = ("channels", "features", "outputs")


def is_own_model(model: object) -> bool:
    return isinstance(model, type) or (isinstance(model, str) and ":" in model)


@dataclass
class OwnModelConfig(ModelConfig):
    keys: dict[str, Any] = field(default_factory=dict)
    """The `model.*` keys, which are the class's further arguments."""
    given: type | str | None = field(default=None, compare=False)
    """The class, or its name, as the caller gave it. Never saved: `name` alone imports nothing."""

    @classmethod
    def of(cls, given: type | str, keys: dict[str, Any]) -> Self:
        name = given if isinstance(given, str) else f"{given.__module__}:{given.__qualname__}"
        if taken := sorted(keys.keys() & _FROM_THE_DATA):
            raise UserError(f"model.{taken[0]} follows from the data: leave it out.")
        try:  # So that training and prediction build the class from equal values.
            return cls(name, json.loads(json.dumps(keys)), given)
        except TypeError as error:
            raise UserError(
                f"The model.* keys are saved with the run, so they must be numbers, text or lists "
                f"of those. {error}."
            ) from None

    def saved(self) -> dict[str, Any]:
        return {"name": self.name, **self.keys}

    def code_digest(self) -> str | None:
        """Changes when the class is edited, comments apart. `None` if its source is not at hand."""
        try:
            tree = ast.parse(textwrap.dedent(inspect.getsource(self.module_class())))
        except (OSError, TypeError, SyntaxError):
            return None
        return hashlib.sha256(ast.unparse(tree).encode()).hexdigest()[:12]

    def module_class(self) -> type:
        """The class, once it is known to take the keys."""
        from torch import nn

        if self.given is None:
            raise UserError(
                f"The run's model is a class of your own, and a run never imports code by itself. "
                f"If you trust it, add model={self.name}."
            )
        found = _imported(self.given) if isinstance(self.given, str) else self.given
        if not (isinstance(found, type) and issubclass(found, nn.Module)):
            raise UserError(f"model={self.given} must be a subclass of torch.nn.Module.")
        try:
            inspect.signature(found).bind(**dict.fromkeys(_FROM_THE_DATA), **self.keys)
        except TypeError as error:
            raise UserError(
                f"model={self.name} is built with channels=, features=, outputs= and the model.* "
                f"keys, which do not suit its __init__: {error}."
            ) from None
        return found


def _imported(name: str) -> object:
    # An installed command, unlike `python -m`, does not look in the working folder.
    if (folder := os.getcwd()) not in sys.path:  # noqa: PTH109
        sys.path.append(folder)
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(
            f"Cannot import model={name}: {error}. Write it as package.module:Class. The module "
            "must be in the working folder or installed, on every host."
        ) from error
