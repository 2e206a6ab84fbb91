"""Grades the amastigote density of a tissue smear on the logarithmic scale of Chulay and Bryceson."""

from fractions import Fraction

from reporting.schema import Grade

# Each row has the grade, its lowest density per field, and the number of fields that it needs. The scale defines
# 4+ to 6+ on a single field, but amastigotes cluster, so one field does not represent a smear.
_GRADES: tuple[tuple[Grade, Fraction, int], ...] = (
    ("5+", Fraction(10), 10),
    ("4+", Fraction(1), 10),
    ("3+", Fraction(1, 10), 10),
    ("2+", Fraction(1, 100), 100),
    ("1+", Fraction(1, 1000), 1000),
    ("0", Fraction(0), 1000),
)
_MAX_GRADE_5_DENSITY = 100


def grade_amastigotes(amastigote_count: int, field_count: int) -> Grade | None:
    """Return the grade, or None if `field_count` is too low to support it."""
    density = Fraction(amastigote_count, field_count)
    grade, min_field_count = next((grade, count) for grade, min_density, count in _GRADES if density >= min_density)
    if field_count < min_field_count:
        return None
    return "6+" if density > _MAX_GRADE_5_DENSITY else grade
