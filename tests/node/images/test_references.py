import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubette.node.images.references import InvalidReference, Reference, parse

DIGEST = "sha256:" + "ab" * 32


@pytest.mark.parametrize(
    ("text", "whole"),
    [
        ("nginx", "docker.io/library/nginx:latest"),
        ("bitnami/redis:7.2", "docker.io/bitnami/redis:7.2"),
        ("index.docker.io/nginx:1", "docker.io/library/nginx:1"),
        ("localhost/app", "localhost/app:latest"),
        ("localhost:5000", "docker.io/library/localhost:5000"),
        ("[::1]:5000/a/b__c--d", "[::1]:5000/a/b__c--d:latest"),
        ("Host/app:V1", "Host/app:V1"),
        (f"app@{DIGEST}", f"docker.io/library/app@{DIGEST}"),
        (f"quay.io/app:1@{DIGEST}", f"quay.io/app:1@{DIGEST}"),
    ],
)
def test_a_reference_is_completed(text, whole):
    assert str(parse(text)) == whole


@pytest.mark.parametrize(
    ("text", "message"),
    [
        *((text, "invalid reference format") for text in ("", "a b", "a:", "a/../b", "a\n", "http://a/b", "a:é")),
        ("Nginx:1", "invalid reference format: repository name (library/Nginx) must be lowercase"),
        ("a.io/" + "b" * 256, "repository name must not be more than 255 characters"),
        ("a@sha256:" + "a" * 40, "invalid checksum digest length"),
        ("a:1@sha256:" + "A" * 64, "invalid checksum digest format"),
        ("a@md5:" + "a" * 32, "unsupported digest algorithm"),
        ("a" * 64, f"invalid repository name ({'a' * 64}), cannot specify 64-byte hexadecimal strings"),
    ],
)
def test_a_bad_reference_gets_upstreams_message(text, message):
    with pytest.raises(InvalidReference) as caught:
        parse(text)
    assert str(caught.value) == message


@given(
    st.sampled_from(["a.io", "localhost", "a:1", "[::1]:5", "10.0.0.1"]),
    st.lists(st.sampled_from(["a", "0", "a.b", "a_b", "a__b", "a---b"]), min_size=1).map("/".join),
    st.sampled_from([("latest", None), ("_V.1-", None), (None, DIGEST), ("1", DIGEST)]),
)
def test_a_printed_reference_reads_back(registry, repository, version):
    reference = Reference(registry, repository, *version)
    assert parse(str(reference)) == reference


@given(st.lists(st.sampled_from([*"aaab1A./:@-_ ?#%", "..", "docker.io/", f"@{DIGEST}"]), max_size=8).map("".join))
def test_any_text_is_refused_or_is_stable_and_safe_in_a_url(text):
    try:
        reference = parse(text)
    except InvalidReference:
        return
    assert parse(str(reference)) == reference
    assert not {"", ".", ".."} & set(reference.name.split("/"))
    assert not set(" ?#%") & set(str(reference))
