"""The files that an application takes its decisions and its code from."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from autotune.cache import Contents, Store, database
from autotune.cache.binaries import KERNEL_FILES, Binary, find_binaries
from autotune.errors import InputError, ignoring
from autotune.memo import cached_property
from autotune.paths import PathLike, absolute, built_path, cache_path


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
        contents = contents.under(Store(self.overlay).read()) if self.overlay else contents
        self.recall_kernels()
        return contents

    def kernel_files(self) -> list[Binary]:
        """What the files hold of the user's own kernels."""
        found = []
        for path in filter(None, (self.cache if self.binaries else None, self.overlay)):
            with ignoring(InputError, OSError):  # whoever reads its decisions reports a file that is damaged
                found += find_binaries(path, KERNEL_FILES, None)
        return found

    def recall_kernels(self) -> None:
        if files := self.kernel_files():
            from autotune.custom.loading import recall

            recall(files)

    @property
    def built(self) -> Path:
        """Where what has to be compiled is kept."""
        return self.overlay or built_path()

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
