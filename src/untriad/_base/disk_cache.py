"""Numba's disk cache, made so that it is never worth a failure: what cannot be loaded or saved is compiled anew."""

import hashlib
from contextlib import suppress
from pathlib import Path
from typing import Any

from numba.core.caching import FunctionCache, IndexDataCacheFile


class DiskCache(FunctionCache):
    def __init__(self, function: Any) -> None:
        super().__init__(function)
        # The suffix keeps these files from plain Numba, which could not read them.
        name, stamp = f"{self._impl.filename_base}.checked", self._impl.locator.get_source_stamp()
        self._cache_file = _CheckedFiles(self.cache_path, name, stamp)

    def load_overload(self, *arguments: Any) -> Any:
        try:
            return super().load_overload(*arguments)
        except Exception:  # a damaged index, or one that names a class which has since moved, may raise anything
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, *arguments: Any) -> None:
        with suppress(Exception):
            super().save_overload(*arguments)


class _CheckedFiles(IndexDataCacheFile):
    """Wrong machine code would crash the process. So a file says what it was compiled for, and ends with a checksum."""

    def save(self, key: Any, data: Any) -> None:
        super().save(key, (self._version, self._source_stamp, key, data))

    def load(self, key: Any) -> Any:
        found = super().load(key)  # the index is written first, so after a failed write it leads to an older file
        return found[3] if found and found[:3] == (self._version, self._source_stamp, key) else None

    def _dump(self, content: Any) -> bytes:
        return (data := super()._dump(content)) + hashlib.sha256(data).digest()

    def _load_data(self, name: str) -> Any:
        data = Path(self._data_path(name)).read_bytes()
        return super()._load_data(name) if hashlib.sha256(data[:-32]).digest() == data[-32:] else None
