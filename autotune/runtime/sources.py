"""The files that an application takes its decisions and its code from."""

import os
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from autotune.cache import Contents, Store, database
from autotune.errors import InputError
from autotune.paths import absolute, cache_path, user_folder

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Sources:
    cache: Path
    """A cache or a bundle. It is only read."""
    overlay: Path | None = None
    """A cache of this machine's own, whose entries go before the other's."""
    binaries: bool = True
    """Whether the code in `cache` is trusted."""

    @staticmethod
    def of(cache: PathLike | None = None, overlay: PathLike | None = None, binaries: bool = True) -> "Sources":
        return Sources(cache_path(cache), absolute(overlay) if overlay else None, binaries)

    def read(self) -> Contents:
        contents = Store(self.cache).read()
        return contents.under(Store(self.overlay).read()) if self.overlay else contents

    @property
    def built(self) -> Path:
        """Where what has to be compiled is kept."""
        return self.overlay or user_folder() / "built.atc"

    @property
    def code_files(self) -> tuple[Path, ...]:
        return (self.cache, self.built) if self.binaries else (self.built,)

    @cached_property
    def brings_code(self) -> bool:
        """A bundle runs the very code that was measured, so this machine's compiler cannot make it stale."""
        with suppress(InputError):
            if self.binaries and database.is_bundle(self.cache):
                with database.reading(self.cache) as db:
                    return bool(db and db.execute("SELECT 1 FROM symbols").fetchone())
        return False
