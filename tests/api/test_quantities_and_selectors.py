from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubette.api import quantities
from kubette.api.selectors import Selector, parse_fields, parse_labels

FACTORS = {"m": Fraction(1, 1000), "": 1, "k": 10**3, "G": 10**9, "Ki": 2**10, "Gi": 2**30, "e3": 10**3}


@pytest.mark.parametrize(
    ("given", "canonical"),
    [("0.1Ki", "102400m"), ("1.5Gi", "1536Mi"), ("15e2", "1500"), ("+2", "+2"), ("1000m", "1"), ("0.1n", "1n")],
)
def test_canonical_spelling(given, canonical):
    assert quantities.parse(given).text == canonical


@pytest.mark.parametrize("text", ["", "1.2.3", "1KiB", "1K", "one", "1e99999", "9" * 1000, "1 Gi"])
def test_what_is_no_quantity(text):
    with pytest.raises(ValueError, match="quantit"):
        quantities.parse(text)


@given(st.decimals(-(10**6), 10**6, places=3), st.sampled_from(sorted(FACTORS)))
def test_a_quantity_is_exact_and_its_canonical_form_is_stable(number, suffix):
    parsed = quantities.parse(f"{number}{suffix}")
    assert parsed.nanos == Fraction(number) * FACTORS[suffix] * 10**9
    assert quantities.parse(parsed.text).nanos == parsed.nanos
    assert (
        quantities.parse(quantities.add(quantities.add(parsed.text, "1.5Gi"), "1.5Gi", sign=-1)).nanos == parsed.nanos
    )


words = st.sampled_from(["a", "b", "in", "1"])
expressions = st.fixed_dictionaries(
    {"key": words, "operator": st.sampled_from(["In", "NotIn"]), "values": st.lists(words, min_size=1)}
) | st.fixed_dictionaries({"key": words, "operator": st.sampled_from(["Exists", "DoesNotExist"])})


@given(st.dictionaries(words, words), st.lists(expressions, max_size=3), st.dictionaries(words, words))
def test_a_selector_means_the_same_after_printing_and_parsing(match_labels, match_expressions, labels):
    selector = Selector.from_spec({"matchLabels": match_labels, "matchExpressions": match_expressions})
    assert parse_labels(str(selector)).matches(labels) == selector.matches(labels)


@pytest.mark.parametrize("text", ["a,", "a in b", "a in (b", "=b", "a>b", "a=b=c", "!", "a/b/c"])
def test_what_is_no_label_selector(text):
    with pytest.raises(ValueError, match=r"found|Invalid value"):
        parse_labels(text)


def test_field_selectors_unescape_their_values():
    assert parse_fields(r"a=b\,c,d!=,e==f") == [("a", True, "b,c"), ("d", False, ""), ("e", True, "f")]
