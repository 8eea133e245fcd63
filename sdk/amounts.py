"""Write numbers and sums of money as people read them, which is never with an exponent."""

from decimal import Decimal


def plain_number(value: float, digits: int = 6) -> str:
    """Return a number such as "0.0000082", with at most this many significant digits. Its whole part is not rounded."""
    if abs(value) >= 10**digits:
        return f"{value:.0f}"
    rounded = Decimal(f"{value:.{digits}g}")
    return f"{rounded:f}"


def dollars(usd: float, digits: int = 6) -> str:
    """Return a sum such as "$2" or "$0.0000082"."""
    return f"${plain_number(usd, digits)}"
