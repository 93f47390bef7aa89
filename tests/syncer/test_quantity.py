from fractions import Fraction
from math import ceil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from syncer.quantity import MAX_AMOUNT, InvalidQuantity, parse_nanos, to_units
from tests.world import seeded


@pytest.mark.parametrize(
    ("resource", "quantity", "amount"),
    [
        ("cpu", "100m", 100),
        ("cpu", "0.1", 100),
        ("cpu", ".5", 500),
        ("cpu", "2.", 2000),
        ("cpu", "+1", 1000),
        ("cpu", "1n", 1),
        ("cpu", "1001u", 2),
        ("cpu", 2, 2000),
        ("cpu", 0.3, 300),
        ("memory", "1E3", 1000),
        ("memory", "1E", 10**18),
        ("memory", "1e-3", 1),
        ("memory", "1.5Gi", 3 << 29),
        ("memory", "9007199254740993", 2**53 + 1),
        ("memory", "8Ei", MAX_AMOUNT),
        ("memory", "1e999999999", MAX_AMOUNT),
        ("memory", "0e999999999", 0),
    ],
)
def test_a_quantity_is_exact_and_rounds_up(resource, quantity, amount):
    assert to_units(resource, parse_nanos(quantity)) == amount


@pytest.mark.parametrize(
    "quantity", ["", "1K", "1ki", "Mi", "1 Gi", "1e", "1e3Ki", "0x10", "1_0", "-1", "٣", "9" * 200]
)
def test_what_the_api_refuses_is_refused(quantity):
    with pytest.raises(InvalidQuantity):
        parse_nanos(quantity)


@seeded
@given(
    st.integers(0, 10**6),
    st.integers(0, 999_999),
    st.sampled_from(
        [("", 1), ("m", Fraction(1, 1000)), ("k", 1000), ("Mi", 2**20), ("Ti", 2**40), ("e2", 100)]
    ),
)
def test_any_decimal_equals_its_exact_fraction(whole, millionths, unit):
    suffix, scale = unit
    exact = (whole + Fraction(millionths, 10**6)) * scale
    assert to_units("memory", parse_nanos(f"{whole}.{millionths:06}{suffix}")) == ceil(exact)
