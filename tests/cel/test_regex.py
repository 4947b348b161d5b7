import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubette.cel import regex

ATOMS = [r"\p{L}", r"\pN", r"\P{Lu}", r"[^\p{Greek}a]", r"[]\p{Ll}0-9]", r"[[:alpha:]\pN]", "[д-я]", "é", "k", "."]
OTHERS = [r"\x{3a3}", r"\w", r"\Q.é\E", r"(?i:\p{Lu})", r"(?P<name>(?i)É)", r"(é|\pL)"]
pieces = st.tuples(st.sampled_from(ATOMS + OTHERS), st.sampled_from(["", "{2}", "{0,3}", "+", "*?"])).map("".join)
patterns = st.lists(pieces | st.sampled_from(["(?i)", "(?-i)", "|", "^", "$", r"\b"]), max_size=4).map("".join)


@given(patterns, st.lists(st.text("aAkK\u212a1٣ éÉяЯжΣσς中.]\n", max_size=8), max_size=6))
def test_stand_ins_change_no_match(source, texts):
    source = source.replace("?P<name>", "?:") + r"\pL{0,2}"
    reduced, plain = regex.compiled(source), regex.Pattern(source)
    assert type(reduced) is not regex.Pattern
    for text in texts:
        assert list(reduced.spans(text)) == list(plain.spans(text)), text


def test_a_long_run_of_a_unicode_class_is_not_too_large():
    pattern = r"^(?P<name>[\p{L}\p{N} ]{1,1000})$"
    chinese = "".join(map(chr, range(0x4E00, 0x4E00 + 1000)))
    texts = ["Zoë 42", chinese, chinese + "a", "Zoë!", "€"]
    assert [regex.matches(text, pattern) for text in texts] == [True, True, False, False, False]


@pytest.mark.parametrize("pattern", [r"(\pL{1,500}", r"\p{Nope}{2}", r"\pL{1001}", r"[\pL{2}", r"\pL{2})"])
def test_an_invalid_pattern_with_a_unicode_class_is_still_refused(pattern):
    with pytest.raises(ValueError, match="error parsing regexp"):
        regex.compiled(pattern)
