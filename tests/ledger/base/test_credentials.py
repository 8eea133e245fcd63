import json
import uuid

import pytest

from sourcekeep.ledger.base import credentials
from sourcekeep.ledger.base.credentials import MARK, mask
from support.made_up_credentials import CARD, GITHUB, KEYS, PEM, PEM_LINES, card, in_groups, noise

SETTINGS = ["{}", "Use {}.", "Is it {}? Yes, ({}), or `{}`", "密钥是{}。谢谢", "é\n**{}**\nthanks", "KEY={}"]


@pytest.mark.parametrize("kind", KEYS)
def test_a_credential_is_masked_wherever_it_stands_and_nothing_else_is(kind):
    for setting in SETTINGS:
        text = setting.replace("{}", KEYS[kind])
        masked = setting.replace("{}", MARK)
        assert mask(text) == masked
        assert json.loads(mask(json.dumps({"said": text}))) == {"said": masked}
        assert json.loads(json.loads(mask(json.dumps(json.dumps([text]))))) == [masked]


@pytest.mark.parametrize(
    ("setting", "secret"),
    [
        ("curl -H 'Authorization: Bearer {}' localhost", noise(32)),
        ("Authorization: Basic {}", noise(22) + "=="),
        ("aws_secret_access_key = {}", noise(19) + "/" + noise(20)),
        ("My AWS secret, if you need it, was {}.", noise(40)),
        ("The API key is {}.", noise(32, "0123456789abcdef")),
        ('connect({"client_secret": "{}"})', noise(28)),
        ("postgres://ann:{}@db.internal:5432/shop", "hunter" + "2"),
        ("redis://:{}@localhost", "p@ss" + "word!"),
        ("See https://ann:{}@example.com/x, or mail bo@example.com", noise(14)),
        ("It was cut off: {} and so on", PEM[:400]),
        ("On one line: {}", PEM.replace("\n", " ")),
        ("Typeset: {}", in_groups(CARD, "\u202f")),
        ("Expires 2027 {} 12/27", in_groups(CARD)),
    ],
    ids=range(13),
)
def test_a_credential_is_told_by_what_stands_around_it(setting, secret):
    masked = setting.replace("{}", MARK)
    assert mask(setting.replace("{}", secret)) == masked
    assert credentials.find(masked) == []


@pytest.mark.parametrize(
    "text",
    [
        "My booking code is ZX81QP, my PIN is 4921, and the door code is 774-120.",
        f"Request {uuid.UUID(int=7**45)} failed at commit {noise(40, '0123456789abcdef')} on AWS.",
        f"It is {CARD[:-1]}{(int(CARD[-1]) + 1) % 10} that has shipped, and so has {card('19')}.",
        f'My order number is {CARD}. {{"order_id": "{CARD}"}} ORD-{CARD} 0.{CARD}',
        f"Call +49 151 1234 5678, (415) 555-0134 or +{card('36', 14)}.",
        f"Pay to FR76 {in_groups(CARD)} 0189 123.",
        "Use sk-learn-compatible-estimators, hf_hub_download_with_retry and task-1234567890abcdefgh.",
        "The secret is internationalization. Bearer responsibilities are basic. The token is MAX_TOKENS_PER_REQUEST.",
        "http://localhost:8080?to=ann@example.com, postgres://ann:${PASSWORD}@db and ssh://git@example.com:22/x",
        "It starts with -----BEGIN PRIVATE" + " KEY----- and ends with -----END PRIVATE" + " KEY-----.",
    ],
    ids=range(10),
)
def test_ordinary_values_stay(text):
    assert mask(text) == text


def test_json_stays_valid_when_a_card_is_a_number():
    assert json.loads(mask(json.dumps({"card": int(CARD), "cents": 1250}))) == {"card": MARK, "cents": 1250}


def test_a_json_value_is_masked_by_its_key_and_at_any_depth():
    found = []
    value = {"api_key": noise(32), "calls": [{"card": int(CARD), "ok": True, "n": 1.5}, None], GITHUB: "mine"}
    masked = {"api_key": MARK, "calls": [{"card": MARK, "ok": True, "n": 1.5}, None], MARK: "mine"}
    assert credentials.mask_json(value, found) == masked
    assert sorted(found) == sorted([noise(32), CARD, GITHUB])


def test_blanking_keeps_offsets_and_a_stretch_hides_any_part_of_a_credential():
    text = f"First {PEM} then redis://:pw@host last"
    spans = credentials.find(text)
    blanked = credentials.blank_spans(text, spans)
    assert blanked.split() == ["First", MARK, "then", "redis://:[m@host", "last"]
    assert blanked.index("last") == text.index("last")
    assert credentials.mask_stretch(text, spans, 0, 200) == f"First {MARK}"
    assert credentials.mask_stretch(text, spans, 200, len(text)) == f"{MARK} then redis://:{MARK}@host last"


def test_what_was_drawn_from_a_credential_is_masked_without_its_label():
    assert credentials.mask_derived(f"ann said {PEM_LINES[3]} in Amsterdam", [PEM]) == f"ann said {MARK} in Amsterdam"
    assert credentials.mask_derived("It is rd, as per the record", ["rd"]) == f"It is {MARK}, as per the record"


@pytest.mark.parametrize("position", [15_990, 17_990, 40_000])
def test_a_key_is_found_anywhere_in_a_long_text(position):
    assert mask(f"{' ' * position}{KEYS['groq']} end").split() == [MARK, "end"]
