"""Keeps a stream's static lookups in memory between updates."""

import os
from collections.abc import Hashable
from dataclasses import replace

import narwhals as nw

from tabseq.io.events import CachedSource, Events
from tabseq.io.paths import is_path, is_remote
from tabseq.io.readers.listing import list_files
from tabseq.io.shared_sources import is_same_source


class LookupCache:
    """Holds the latest table of each log's lookup. A table is read again once its version changes."""

    def __init__(self) -> None:
        self._sources: dict[tuple[str, str], CachedSource] = {}  # by the log's name and the lookup's column

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return LookupCache, ()  # a pickled stream omits the parsed tables

    def attach_lookups(self, logs: dict[str, Events]) -> dict[str, Events]:
        """`logs`, with a `CachedSource` for each lookup that has a version."""
        return {name: self._attach_log_lookups(name, log) for name, log in logs.items()}

    def _attach_log_lookups(self, name: str, log: Events) -> Events:
        cached_sources = {}
        for column, source in log.lookups.items():
            version = _read_version(source)
            if version is not None:
                cached_sources[column] = self._sources[name, column] = self._find_source(source, version)
        return replace(log, lookups={**log.lookups, **cached_sources}) if cached_sources else log

    def _find_source(self, source: object, version: Hashable) -> CachedSource:
        """Logs with the same lookup get the same object, so that their shared table is still opened once."""
        for cached in self._sources.values():
            if cached.version == version and is_same_source(cached.source, source):
                return cached
        return CachedSource(source, version)


def _read_version(source: object) -> Hashable | None:
    """None for a source whose changes can't be detected: a query, a URL or an `Events`."""
    if is_path(source):
        if is_remote(source):
            return None
        statuses = {file: os.stat(file) for file in list_files(source)}
        return tuple((file, status.st_ino, status.st_size, status.st_mtime_ns) for file, status in statuses.items())
    frame = nw.from_native(source, pass_through=True)
    return frame.shape if isinstance(frame, nw.DataFrame) else None
