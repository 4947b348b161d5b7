import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubette.kinds import addresses


@given(st.ip_addresses())
def test_an_address_as_we_write_it_is_canonical(address):
    parsed = addresses.parse_ip(str(address))
    assert parsed in (address, getattr(address, "ipv4_mapped", None))
    assert addresses.canonical_ip(str(parsed)) == ()


@given(st.ip_addresses(v=4))
def test_the_fast_path_takes_only_what_needs_no_check(address):
    special = address.is_unspecified or address.is_loopback or address.is_link_local or address.packed[0] == 224
    assert not (special and addresses.is_ordinary_ipv4(str(address)))
    assert addresses.is_ordinary_ipv4(f"10.{str(address).partition('.')[2]}")


@given(st.text("0123456789abcf.:/%-+ \u0661", max_size=20))
def test_any_text_is_parsed_or_refused(text):
    assert (addresses.parse_ip(text) is None) == bool(list(addresses.validate_ip(text, "ip")))
    assert (addresses.parse_cidr(text) is None) == bool(list(addresses.validate_cidr(text, "cidr")))


@pytest.mark.parametrize(("text", "meant"), [("010.0.0.001", "10.0.0.1"), ("::ffff:192.0.2.1", "192.0.2.1")])
def test_older_fields_take_odd_spellings_with_a_warning(text, meant):
    assert list(addresses.validate_ip(text, "ip")) == []
    assert list(addresses.validate_ip(text, "ip", strict=True))
    (warning,) = addresses.ip_warnings(text, "ip")
    assert warning.endswith(f'use "{meant}"')


@pytest.mark.parametrize(
    "text", ["0.0.0.0", "127.0.0.1", "169.254.1.1", "224.0.0.5", "::", "::1", "fe80::1", "ff02::1"]
)
def test_a_backend_cannot_have_a_node_local_address(text):
    assert len(list(addresses.validate_routable_ip(text, "ip"))) == 1
