"""Loads the command's libraries without the imports that would be a sixth of a renewal.

Between them Click and orjson import `inspect`, `gettext` and, by way of `uuid`, `platform`, and
make a trivial call or two on each. While they load, a stand-in answers those calls. Asking it for
anything else loads the real module, and so does any later import. On Python 3.11 `datetime` is
also taken straight from its C half, for good, as later versions do by themselves.
"""

import os
import sys
from importlib import import_module
from types import ModuleType
from typing import Any


class _StandIn(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name == "__path__":  # Every `from ... import` asks, to see if this is a package.
            raise AttributeError(name)
        self.withdraw()
        return getattr(import_module(self.__name__), name)

    def withdraw(self) -> None:
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]


class _Inspect(_StandIn):
    def cleandoc(self, text: str) -> str:
        is_one_clean_line = text.isprintable() and not text.startswith(" ")
        return text if is_one_clean_line else str(self.__getattr__("cleandoc")(text))


class _Gettext(_StandIn):
    """Neither Click nor this program has translations."""

    def gettext(self, message: str) -> str:
        return message

    def ngettext(self, singular: str, plural: str, count: int) -> str:
        return singular if count == 1 else plural


class _Platform(_StandIn):
    def system(self) -> str:
        return os.uname().sysname


def load_libraries() -> None:
    if sys.version_info < (3, 12):
        sys.modules.setdefault("datetime", import_module("_datetime"))
    stand_ins = [_Inspect("inspect"), _Gettext("gettext"), _Platform("platform")]
    for stand_in in stand_ins:
        sys.modules.setdefault(stand_in.__name__, stand_in)
    try:
        import_module("click")
        import_module("orjson")
    finally:
        for stand_in in stand_ins:
            stand_in.withdraw()
