"""Reads Go's struct metadata from the kube-apiserver binary: what OpenAPI does not say about a field."""

import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

MAP, POINTER, SLICE, STRUCT = 21, 22, 23, 25


class Binary:
    """A 64-bit little-endian ELF file built by Go."""

    def __init__(self, path: Path) -> None:
        self.data = path.read_bytes()
        (table,) = struct.unpack_from("<Q", self.data, 0x28)
        size, count, names_index = struct.unpack_from("<HHH", self.data, 0x3A)
        headers = [struct.unpack_from("<IIQQQQ", self.data, table + size * index) for index in range(count)]
        names = headers[names_index][4]
        self.sections = {
            self.data[names + name : self.data.index(0, names + name)].decode(): (address, offset, length)
            for name, _, _, address, offset, length in headers
        }
        self.types_start = self.sections[".data.rel.ro"][0]

    def offset(self, address: int) -> int:
        return next(
            offset + address - start
            for start, offset, length in self.sections.values()
            if start and start <= address < start + length
        )

    def read(self, layout: str, address: int) -> int:
        return struct.unpack_from(layout, self.data, self.offset(address))[0]

    def kind(self, go_type: int) -> int:
        return self.read("B", go_type + 23) & 31

    def name_and_tag(self, address: int) -> tuple[str, str]:
        position = self.offset(address)
        name, end = self._text(position + 1)
        return name, self._text(end)[0] if self.data[position] & 2 else ""

    def _text(self, position: int) -> tuple[str, int]:
        length = shift = 0
        while True:
            byte = self.data[position]
            position, length, shift = position + 1, length | (byte & 127) << shift, shift + 7
            if byte < 128:
                return self.data[position : position + length].decode(), position + length

    def struct_name(self, go_type: int) -> str:
        """The name as OpenAPI spells it: k8s.io/api/apps/v1.Deployment is io.k8s.api.apps.v1.Deployment."""
        name = self.name_and_tag(self.types_start + self.read("<i", go_type + 40))[0].rpartition(".")[2]
        package = self.name_and_tag(self.types_start + self.read("<i", go_type + 80))[0]
        host, *path = package.split("/")
        return ".".join([*reversed(host.split(".")), *path, name])

    def fields(self, go_type: int) -> Iterator[tuple[str, int]]:
        """The tag and type of each field of a struct."""
        first = self.read("<Q", go_type + 56)
        for index in range(self.read("<Q", go_type + 64)):
            entry = first + 24 * index
            yield self.name_and_tag(self.read("<Q", entry))[1], self.read("<Q", entry + 8)

    def structs(self) -> Iterator[int]:
        """Every named struct that the root types reach."""
        _, offset, length = self.sections[".data.rel.ro.typelink"]
        pending = [self.types_start + link for (link,) in struct.iter_unpack("<i", self.data[offset : offset + length])]
        seen = set()
        while pending:
            if (go_type := pending.pop()) in seen:
                continue
            seen.add(go_type)
            kind = self.kind(go_type)
            if kind in (POINTER, SLICE, MAP):
                pending.append(self.read("<Q", go_type + (56 if kind == MAP else 48)))
            elif kind == STRUCT:
                pending += (field_type for _, field_type in self.fields(go_type))
                named_with_methods_table = self.read("B", go_type + 20) & 5 == 5
                if named_with_methods_table:
                    yield go_type


def field_traits(path: Path) -> dict[str, dict[str, dict[str, Any]]]:
    """For each struct, its JSON fields in order, with inlined structs flattened."""
    binary = Binary(path)

    def flatten(go_type: int, route: list[int] | None) -> Iterator[tuple[str, dict[str, Any]]]:
        for tag, field_type in binary.fields(go_type):
            tags = dict(re.findall(r'(\w+):"([^"]*)"', tag))
            name, *flags = tags.get("json", "").split(",")
            number = re.search(r",(\d+),", tags.get("protobuf", ""))
            numbers = [*route, int(number[1])] if number and route is not None else None
            if not name and tag and binary.kind(field_type) == STRUCT:
                yield from flatten(field_type, numbers)
            elif name not in ("", "-"):
                traits = {
                    "proto": numbers,
                    "pointer": binary.kind(field_type) == POINTER,
                    "omitempty": "omitempty" in flags,
                    "omitzero": "omitzero" in flags,
                }
                yield name, {key: value for key, value in traits.items() if value}

    names = {go_type: binary.struct_name(go_type) for go_type in binary.structs()}
    return {name: dict(flatten(go_type, [])) for go_type, name in names.items() if name.startswith("io.k8s.")}
