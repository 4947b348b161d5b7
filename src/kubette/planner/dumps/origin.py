"""What the files of a dump tell about how it was taken, apart from the objects in them."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

import msgspec

from kubette.api.times import parse_time
from kubette.formats.files import Document

SNAPSHOT_KEY, SNAPSHOT_VERSION = "snapshot", 1  # the snapshots of the first release have no such key


class SnapshotRecord(msgspec.Struct, frozen=True):
    version: int
    time: str
    salt: str  # of the templates' digests
    listed: list[str]  # kinds, including those that the cluster has none of or does not serve
    refused: list[str]


@dataclass
class Origin:
    snapshots: list[SnapshotRecord] = field(default_factory=list)
    lists: Counter[str] = field(default_factory=Counter)  # such as a PodList, even an empty one, by its items' kind
    refused: set[str] = field(default_factory=set)  # kinds
    cut_short: list[str] = field(default_factory=list)  # files with only the first page of a list
    is_cluster_info: bool = False
    is_bundle: bool = False  # a folder or an archive
    skipped_files: int = 0

    def note_list(self, header: Document) -> None:
        """`header` is a list without its items. Raises `InputError`."""
        fields = header.value
        if kind := str(fields.get("kind", "")).removesuffix("List"):
            self.lists[kind] += 1
        if type(metadata := fields.get("metadata")) is dict and metadata.get("continue"):
            self.cut_short.append(header.source)
        if SNAPSHOT_KEY in fields:
            self.snapshots.append(record := _record_in(header))
            self.refused.update(record.refused)

    def has_listed(self, kind: str) -> bool:
        return any(kind in each.listed for each in self.snapshots) or (kind in self.lists and kind not in self.refused)


def _record_in(header: Document) -> SnapshotRecord:
    given = header.value[SNAPSHOT_KEY]
    if type(given) is dict and (version := given.get("version")) != SNAPSHOT_VERSION:
        raise header.error(
            f"this snapshot has version {version}, and this kubette reads {SNAPSHOT_VERSION}: upgrade it"
        )
    try:
        record = msgspec.convert(given, SnapshotRecord)
        parse_time(record.time)
    except ValueError as error:
        raise header.error(f"cannot read the snapshot's record: {error}") from None
    return record
