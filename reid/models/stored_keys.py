"""Decoupling of a module's attribute names from the keys in stored weight files."""

from collections.abc import Mapping
from typing import Any, ClassVar, override

from torch import Tensor, nn


class StoredKeyModule(nn.Module):
    """A module that registers some of its attributes under other names.

    `state_dict`, `load_state_dict` and `named_parameters` all use the registered names, so an
    attribute can be renamed without invalidating stored models. The order of assignment must stay
    too: a checkpoint stores optimiser state by parameter index.

    Attributes:
        stored_keys: The registered name of each renamed attribute. An attribute's name must differ
            from every other attribute's registered name.
    """

    stored_keys: ClassVar[Mapping[str, str]] = {}

    @override
    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(self.stored_keys.get(name, name), value)

    @override
    def __getattr__(self, name: str) -> Tensor | nn.Module:
        return super().__getattr__(self.stored_keys.get(name, name))
