import pytest

from lastro.values.tax_ids import normalise_tax_id


@pytest.mark.parametrize(
    ("typed", "normal"),
    [
        ("123.456.789-09", "12345678909"),
        (" 012 345 678\u201390\n", "01234567890"),
        ("000.000.001-91", "00000000191"),
        ("00.000.000/0001-91", "00000000000191"),
        ("00.038.166/0001-05", "00038166000105"),
        ("12.abc.345/01de-35", "12ABC34501DE35"),
        ("ZZZZZZZZZZZZ62", "ZZZZZZZZZZZZ62"),
    ],
)
def test_a_tax_id_is_taken_as_people_type_it(typed, normal):
    assert normalise_tax_id(typed) == normal


@pytest.mark.parametrize(
    "typed",
    [
        *("12345678900", "12345678919", "11111111111", "1234567890", "1234567890A", ""),
        *("12ABC34501DE36", "12ABC34501DEA5", "00000000000000", "12ÁBC34501DE35"),
        "".join(chr(0xFF10 + int(digit)) for digit in "12345678909"),
    ],
)
def test_a_wrong_tax_id_is_refused_without_being_quoted(typed):
    with pytest.raises(ValueError, match=r"CPF|CNPJ") as refusal:
        normalise_tax_id(typed)
    assert not typed or typed not in str(refusal.value)
