"""Rewrites the links of a proxied page and of a redirect, so that they lead through the proxy too."""

from __future__ import annotations

import itertools
import posixpath
import re
import zlib
from dataclasses import dataclass
from html.parser import HTMLParser
from urllib.parse import urlsplit, urlunsplit

MAX_PAGE_BYTES = 16 << 20
# zlib's window bits for each Content-Encoding that can be undone. Like Go, we take "deflate" to have no header.
ENCODINGS = {"": 0, "gzip": 31, "deflate": -15}
_TAGS_BY_ATTRIBUTE = {
    "action": ("form",),
    "background": ("body",),
    "cite": ("blockquote", "del", "ins", "q"),
    "classid": ("object",),
    "codebase": ("applet", "object"),
    "data": ("object",),
    "formaction": ("button", "input"),
    "href": ("a", "area", "base", "link"),
    "icon": ("command",),
    "longdesc": ("frame", "iframe", "img"),
    "manifest": ("html",),
    "poster": ("video",),
    "profile": ("head",),
    "src": ("audio", "embed", "frame", "iframe", "img", "input", "script", "source", "video"),
    "usemap": ("img", "input", "object"),
}
_TAGS_AROUND_TEXT = ("textarea", "title", "iframe", "noscript")  # the parser knows this only of script and style
_ATTRIBUTE = re.compile(r"""([^\s"'/=>]+)(?:\s*=\s*(?:"([^"]*)"|'([^']*)'|([^\s>]*)))?""")


@dataclass(frozen=True)
class Links:
    prefix: str  # the proxy's path
    proxy_host: str  # as the caller named it
    backend_address: str = ""

    def rewrite(self, link: str) -> str:
        """A relative link already works, and one to another host is not the proxy's."""
        try:
            url = urlsplit(link)
        except ValueError:
            return link
        if not url.path.startswith("/") or url.netloc not in ("", self.proxy_host, self.backend_address):
            return link
        if url.netloc != self.proxy_host:
            url = url._replace(scheme="", netloc="")
        if not url.path.startswith(self.prefix):
            slash = "/" if url.path.endswith("/") else ""
            url = url._replace(path=posixpath.normpath(self.prefix + url.path) + slash)
        return urlunsplit(url)

    def rewrite_page(self, data: bytes, content_encoding: str) -> bytes:
        """All but the links stays byte for byte. Raises ValueError if the page cannot be unpacked."""
        if window := ENCODINGS[content_encoding]:
            unpacker = zlib.decompressobj(window)
            try:
                data = unpacker.decompress(data, MAX_PAGE_BYTES + 1)
            except zlib.error as error:
                raise ValueError(f"the page is not valid {content_encoding}: {error}") from None
            if len(data) <= MAX_PAGE_BYTES and not unpacker.eof:
                raise ValueError("unexpected EOF")
        if len(data) > MAX_PAGE_BYTES:
            raise ValueError(f"an HTML page may have {MAX_PAGE_BYTES >> 20} MiB")
        text, position = data.decode("latin-1"), 0  # any byte is a character in Latin-1
        pieces: list[str] = []
        for start, end in _LinkFinder(text).spans:
            pieces += text[position:start], self.rewrite(text[start:end])
            position = end
        data = "".join((*pieces, text[position:])).encode("latin-1")
        return zlib.compress(data, 1, window) if window else data


class _LinkFinder(HTMLParser):
    def __init__(self, text: str) -> None:
        super().__init__()
        self._text = text
        self._line_starts = [0, *itertools.accumulate(len(line) + 1 for line in text.split("\n"))]
        self.spans: list[tuple[int, int]] = []
        self.feed(text)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        line, column = self.getpos()
        start = self._line_starts[line - 1] + column
        end = start + len(self.get_starttag_text() or "")
        for match in _ATTRIBUTE.finditer(self._text, start + len(tag) + 1, end):
            value_group = match.lastindex or 1
            if value_group > 1 and tag in _TAGS_BY_ATTRIBUTE.get(match[1].lower(), ()):
                self.spans.append(match.span(value_group))
        if tag in _TAGS_AROUND_TEXT:
            self.set_cdata_mode(tag)

    def parse_marked_section(self, i: int, report: int = 1) -> int:
        """Browsers read `<![` as the start of a comment, where the base class raises an error."""
        return self.parse_bogus_comment(i)
