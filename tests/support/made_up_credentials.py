"""Credentials that are valid nowhere. They are put together at run time, so that no scanner takes this for a leak."""

import random
import string

_ALPHANUMERIC = string.ascii_letters + string.digits
_HEX = "0123456789abcdef"


def noise(length, alphabet=_ALPHANUMERIC, seed=0):
    return "".join(random.Random(f"made up {length} {seed}").choices(alphabet, k=length))


def card(start, length=16):
    """A number that passes the Luhn check."""
    body = start + noise(length - len(start) - 1, string.digits, seed=start)
    doubled = "".join(str(int(digit) * (2 - index % 2)) for index, digit in enumerate(reversed(body)))
    return body + str(-sum(map(int, doubled)) % 10)


def in_groups(digits, separator=" "):
    return separator.join(digits[start : start + 4] for start in range(0, len(digits), 4))


PEM_LINES = [noise(64, _ALPHANUMERIC + "+/", seed) for seed in range(25)]
PEM = "\n".join(["-----BEGIN RSA PRIVATE" + " KEY-----", *PEM_LINES, "-----END RSA PRIVATE" + " KEY-----"])
OPENAI = "sk-" + "proj-" + noise(74) + "T3Blb" + "kFJ" + noise(74, seed=1)
GITHUB = "gh" + "p_" + noise(36)
CARD = card("4")

# Each of these is told by its own form.
KEYS = {
    "openai": OPENAI,
    "openai, cut short": OPENAI[:40],
    "anthropic": "sk-" + "ant-api03-" + noise(93) + "AA",
    "aws id": "AK" + "IA" + noise(16, string.ascii_uppercase + string.digits),
    "github": GITHUB,
    "github, fine-grained": "github" + "_pat_" + noise(22) + "_" + noise(59),
    "slack": "xo" + "xb-" + noise(12, string.digits) + "-" + noise(13, string.digits) + "-" + noise(24),
    "stripe": "sk" + "_live_" + noise(24),
    "google": "AI" + "za" + noise(35),
    "hugging face": "hf" + "_" + noise(34),
    "jwt": ".".join(["ey" + "J" + noise(33), "ey" + "J" + noise(60), noise(43)]),
    "sourcekeep": "tk" + "_" + noise(12) + "_" + noise(64, _HEX),
    "gitlab": "gl" + "pat-" + noise(20),
    "groq": "gs" + "k_" + noise(52),
    "databricks": "da" + "pi" + noise(32, _HEX),
    "sendgrid": "S" + "G." + noise(22) + "." + noise(43),
    "private key": PEM,
    "visa": CARD,
    "visa, in groups": in_groups(CARD),
    "mastercard, with hyphens": in_groups(card("51"), "-"),
    "amex": "{} {} {}".format((amex := card("37", 15))[:4], amex[4:10], amex[10:]),
    "unionpay, long": in_groups(card("62", 19)),
}
