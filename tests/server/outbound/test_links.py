import gzip

import pytest

from kubette.server.outbound import links

LINKS = links.Links("/proxy", "api:443", "10.0.0.1:80")


@pytest.mark.parametrize(
    ("link", "expected"),
    [
        ("/", "/proxy/"),
        ("/a/./b/?x=/y#z", "/proxy/a/b/?x=/y#z"),
        ("http://10.0.0.1:80/a", "/proxy/a"),
        ("https://api:443/a", "https://api:443/proxy/a"),
        *((link, link) for link in ("a/b", "", "#top", "/proxy/a", "//other/a", "mailto:a", "http://[/a")),
    ],
)
def test_only_a_link_to_the_backends_root_gets_the_prefix(link, expected):
    assert LINKS.rewrite(link) == expected


def test_a_page_changes_only_in_its_links():
    page = (
        "<![x]><A title='href=/a'\r\n HREF='@/a?b&copy=1'>é</A><img src=@/b alt=/c><!-- <a href='/d'> -->\n"
        """<script src="@/e">"<a href='/f'>"</script><div href="/g"><a href><form action = "@/"/><a href="/h"""
    )
    given, expected = (page.replace("@", prefix).encode() + b"\xff" for prefix in ("", "/proxy"))
    assert LINKS.rewrite_page(given, "") == expected
    assert gzip.decompress(LINKS.rewrite_page(gzip.compress(given), "gzip")) == expected


@pytest.mark.parametrize("data", [b"plain", gzip.compress(b"cut")[:-9], gzip.compress(bytes(2000))])
def test_a_page_that_is_damaged_or_too_large_is_refused(data, monkeypatch):
    monkeypatch.setattr(links, "MAX_PAGE_BYTES", 1000)
    with pytest.raises(ValueError):
        LINKS.rewrite_page(data, "gzip")
