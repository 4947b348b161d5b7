"""The SQLite file in a data directory: its format, its lock and its blocking calls."""

from __future__ import annotations

import fcntl
import functools
import os
import sqlite3
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from kubette.api.errors import InputError
from kubette.api.objects import Obj

FORMAT_VERSION = 1
APPLICATION_ID = 0x6B756265  # "kube"
FILE_NAME = "kubette.db"
ROWS_PER_STATEMENT = 2000  # SQLite allows 32,766 variables
Row = tuple[str, str, str, int, bytes | None]  # collection, namespace, name, revision, data (None deletes)

# A batch is one INSERT into the view. One statement means few waits for the interpreter lock,
# each of which can last 5 ms while the event loop is busy.
_SCHEMA = f"""
BEGIN;
CREATE TABLE objects (
    collection TEXT NOT NULL, namespace TEXT NOT NULL, name TEXT NOT NULL,
    revision INTEGER NOT NULL, data BLOB NOT NULL,
    PRIMARY KEY (collection, namespace, name));
CREATE TABLE head (revision INTEGER NOT NULL);
INSERT INTO head VALUES (1);
CREATE VIEW changes AS SELECT * FROM objects;
CREATE TRIGGER apply_change INSTEAD OF INSERT ON changes BEGIN
    DELETE FROM objects WHERE (collection, namespace, name) = (NEW.collection, NEW.namespace, NEW.name);
    INSERT INTO objects
        SELECT NEW.collection, NEW.namespace, NEW.name, NEW.revision, NEW.data WHERE NEW.data IS NOT NULL;
    UPDATE head SET revision = NEW.revision;
END;
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""


class Database:
    def __init__(self, folder: Path) -> None:
        self.path = folder / FILE_NAME
        self._lock = _lock(folder)
        try:
            self.path.touch(mode=0o600)  # it holds Secrets and the cluster's keys
            self._connection = sqlite3.connect(self.path, isolation_level=None, check_same_thread=False)
        except (OSError, sqlite3.Error) as error:
            os.close(self._lock)
            raise InputError(f"cannot open {self.path}: {error}") from None
        try:
            self._prepare()
        except (InputError, sqlite3.Error) as error:
            self.close()
            raise error if isinstance(error, InputError) else self._unreadable(error) from None

    def _prepare(self) -> None:
        execute = self._connection.execute
        execute("PRAGMA locking_mode = EXCLUSIVE")
        (application,), (version,) = (
            execute("PRAGMA application_id").fetchone(),
            execute("PRAGMA user_version").fetchone(),
        )
        empty = not execute("SELECT 1 FROM sqlite_master").fetchone()
        if not empty and application != APPLICATION_ID:
            raise InputError(f"{self.path} is not a kubette database")
        if version > FORMAT_VERSION:
            raise InputError(
                f"{self.path} has format version {version}, and this kubette reads up to {FORMAT_VERSION}: "
                "upgrade kubette to open it"
            )
        execute("PRAGMA journal_mode = WAL")
        execute("PRAGMA synchronous = FULL")
        execute("PRAGMA temp_store = MEMORY")
        if empty:
            self._connection.executescript(_SCHEMA)

    def read(self) -> tuple[list[tuple[str, Obj]], int]:
        """Every object with its collection, oldest first, and the last revision."""
        try:
            (revision,) = self._connection.execute("SELECT revision FROM head").fetchone()
            return list(self._objects()), revision
        except (sqlite3.Error, ValueError, TypeError, KeyError) as error:
            raise self._unreadable(error) from None

    def _objects(self) -> Iterator[tuple[str, Obj]]:
        for collection, revision, data in self._connection.execute("SELECT collection, revision, data FROM objects"):
            obj = msgspec.json.decode(data)
            obj["metadata"]["resourceVersion"] = str(revision)
            yield collection, obj

    def write(self, rows: Sequence[Row]) -> None:
        """All or none, and on disk when it returns."""
        if len(rows) <= ROWS_PER_STATEMENT:
            self._connection.execute(_insert(len(rows)), [value for row in rows for value in row])
            return
        with self._connection:
            self._connection.execute("BEGIN")
            self._connection.executemany(_insert(1), rows)

    def close(self) -> None:
        self._connection.close()
        os.close(self._lock)

    def _unreadable(self, error: BaseException) -> InputError:
        return InputError(f"{self.path} is damaged and was left untouched ({error}): restore it from a backup")


@functools.lru_cache(maxsize=128)
def _insert(rows: int) -> str:
    return "INSERT INTO changes VALUES " + ",".join(["(?,?,?,?,?)"] * rows)


def _lock(folder: Path) -> int:
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor = os.open(folder / "lock", os.O_RDWR | os.O_CREAT, 0o600)
    except OSError as error:
        raise InputError(f"cannot use {folder} as a data directory: {error.strerror}") from None
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        raise InputError(f"the data directory {folder} is locked: another kubette is using it") from None
    return descriptor
