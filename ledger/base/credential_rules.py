"""Our own rules for credentials, for what a scanner of source code leaves out. credentials.py applies them.

Every repeat in a pattern is bounded, or gives nothing back and can start only once in a run of such characters. So no
text takes quadratic time.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

_AWS_SECRET_CASES = 6  # the fewest letters of each case; a path or a hash of the same length has fewer
_LONGEST_LABEL = 40
_PLACEHOLDER_STARTS = ("${", "<", "{", "[masked]")

_UNBROKEN_RUN = re.compile(r"[A-Za-z0-9+/]{16}")
_WORD = re.compile(r"[A-Z]?[a-z]{1,20}(?:/[A-Z]?[a-z]{1,20})*")
_PORT_AND_QUERY = re.compile(r"\d+[?#]")
_START_OF_IBAN = re.compile(r"\b[A-Z]{2}\d\d(?: \w{4})* $")
_OTHER_NUMBERS_LABEL = re.compile(
    r"(?i)(?:order|invoice|tracking|ticket|booking|serial|reference|transaction|imei)"
    r"[ _-]?(?:number|no|id|code)?(?: is)?[ \"':#=.]*$"
)


class Rule(NamedTuple):
    """A kind of credential. The pattern's group `secret` is what is masked."""

    hints: tuple[bytes, ...]  # A text is searched only if its `sketch` has one of these.
    pattern: re.Pattern[str]
    confirms: Callable[[re.Match[str]], bool] = bool
    needs_long_token: bool = True


def _sketch_table() -> bytes:
    table = bytearray(bytes(range(256)).lower())
    table[ord("0") : ord("9") + 1] = b"0" * 10
    table[ord("-")] = table[ord(".")] = ord(" ")
    return bytes(table)


_SKETCH = _sketch_table()


def sketch(encoded: bytes) -> bytes:
    """Return a text in lower case, with a zero for each digit, and a space for each hyphen and full stop."""
    return encoded.translate(_SKETCH)


def _looks_generated(match: re.Match[str]) -> bool:
    """Tell a key from a long word, and from words that are joined by hyphens or underscores."""
    secret = match["secret"]
    if _WORD.fullmatch(secret):
        return False
    has_digit_and_capital = any(map(str.isdigit, secret)) and secret != secret.lower()
    return has_digit_and_capital or _UNBROKEN_RUN.search(secret) is not None


def _has_letters_and_digits(match: re.Match[str]) -> bool:
    secret = match["secret"]
    return any(map(str.isdigit, secret)) and any(map(str.isalpha, secret))


def _has_key_material(match: re.Match[str]) -> bool:
    return _UNBROKEN_RUN.search(match["secret"]) is not None


def _mixes_cases(match: re.Match[str]) -> bool:
    secret = match["secret"]
    return min(sum(map(str.isupper, secret)), sum(map(str.islower, secret))) >= _AWS_SECRET_CASES


def _is_password(match: re.Match[str]) -> bool:
    secret = match["secret"]
    return not secret.startswith(_PLACEHOLDER_STARTS) and not _PORT_AND_QUERY.match(secret)


def _is_card(match: re.Match[str]) -> bool:
    """Go by the checksum, the issuer and the length. A number may have all three by chance, so go by its label too."""
    from pydantic_extra_types.payment import PaymentCardBrand, PaymentCardNumber  # only now, to keep start-up fast

    written = match["secret"]
    digits = "".join(filter(str.isdigit, written))
    before = match.string[max(0, match.start() - _LONGEST_LABEL) : match.start()]
    if _START_OF_IBAN.search(before) or (written == digits and _OTHER_NUMBERS_LABEL.search(before)):
        return False
    try:
        return PaymentCardNumber(digits).brand != PaymentCardBrand.other
    except ValueError:
        return False


def _card_rule(digits: str) -> Rule:
    """Return a rule that tries each place where a number starts, since other digits may stand before a card's."""
    pattern = rf"(?<![\w+])(?<!\w-)(?<!\d\.)(?=(?P<secret>{digits})(?!\w|-\w|\.\d))"
    return Rule((b"0" * 14, b"0000 0000"), re.compile(pattern, re.ASCII), _is_card, needs_long_token=False)


def _pattern(verbose: str) -> re.Pattern[str]:
    return re.compile(verbose, re.ASCII | re.VERBOSE)


RULES = (
    # One of our own tokens, or a key of the commonest kinds. The scanner knows those by their exact lengths, and so
    # misses one that was cut short or is new.
    Rule(
        tuple(b"sk ,k_live,k_test,whsec,ghp_,gho_,ghu_,ghs_,ghr_,github_,xox,xapp,aiza,ya00,hf_,tk_".split(b",")),
        _pattern(r"""(?<![A-Za-z0-9])(?P<secret>
            (?: sk- | [sr]k_(?:live|test)_ | whsec_ | gh[pousr]_ | github_pat_
              | xox[a-z]- | xapp- | AIza | ya29\. | hf_ | tk_ )
            [\w-]{16,}+
        )"""),
        _looks_generated,
    ),
    # Either half of an AWS key. The scanner reports only a labelled pair.
    Rule((b"akia", b"asia"), _pattern(r"(?<![A-Za-z0-9])(?P<secret>A[KS]IA[A-Z0-9]{16})(?![A-Za-z0-9])")),
    Rule(
        (b"akia", b"asia", b"aws", b"secret"),
        _pattern(r"(?<![\w+/.-])(?P<secret>[A-Za-z0-9+/]{40})(?![\w+/=-])"),
        _mixes_cases,
    ),
    # A JSON Web Token, however short its parts.
    Rule((b"eyj",), _pattern(r"(?<![\w-])(?P<secret>eyJ[\w-]{8,}+\.[\w-]{8,}+(?:\.[\w-]++){0,3})")),
    # A token of no known kind, which the words before it give away.
    Rule(
        (b"bearer", b"basic"),
        _pattern(r"""(?i: bearer | authorization [\s"':=]{1,8} basic ) \s{1,8}
            (?P<secret>[\w+/~-]{12,}+ (?:\.[\w+/~-]++)*+ ={0,2})"""),
        _looks_generated,
        needs_long_token=False,
    ),
    Rule(
        (b"key", b"token", b"secret", b"passw"),
        _pattern(r"""(?i: (?:api|access|secret|private|auth)[ _-]?key | token | secret | password )
            [ "'*`]{0,8} (?: [:=] | is:?\s ) [\s"'*`]{0,8}
            (?P<secret>[\w+/~-]{20,}+ (?:\.[\w+/~-]++)*+ ={0,2})"""),
        _has_letters_and_digits,
    ),
    # A private key, also one that was cut off or put on one line.
    Rule(
        (b"private key",),
        _pattern(r"""(?P<secret>-----BEGIN[A-Z0-9 ]{1,20}PRIVATE\ KEY(?:\ BLOCK)?-----
            (?: (?:[^-]++|-(?!----))*+ -----END[A-Z0-9 ]{1,40}----- | (?:\s*+[A-Za-z0-9+/=]{16,}+)++ )
        )"""),
        _has_key_material,
    ),
    # The password in a URL, however weak. The scanner passes over those that could be examples.
    Rule(
        (b"@",),
        _pattern(r"""://+ [^\s:/"]{0,100}+ : (?P<secret>[^\s/"]{1,200}) @(?=[\w\[])"""),
        _is_password,
        needs_long_token=False,
    ),
    _card_rule(r"\d{19}|\d{14,16}|\d{4}[ .-]\d{6}[ .-]\d{4,5}|\d{4}(?:[ .-]\d{4}){3}"),
    _card_rule(r"\d{4}(?:[ .-]\d{4}){3}[ .-]\d{3}"),
)

# A text with no long token and none of these holds no credential. That settles most texts at once.
SHORT_HINTS = tuple({hint for rule in RULES if not rule.needs_long_token for hint in rule.hints})
