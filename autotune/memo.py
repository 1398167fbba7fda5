"""Values that are kept for the next call, in ways that neither a fork nor an interrupt can block or damage."""

import functools
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from functools import cached_property as cached_property  # noqa: TID251
else:

    class cached_property(functools.cached_property):  # noqa: TID251
        """Python 3.11's computes under one lock for all instances, which a forked child may find held for ever."""

        def __get__(self, instance: object, owner: type | None = None) -> object:
            return self if instance is None else vars(instance).setdefault(self.attrname, self.func(instance))
