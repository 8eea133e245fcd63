"""Seeded events for the rows of speed.py."""

import json
import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sourcekeep.ledger.base.times import iso

EVENT_BYTES = 500
_START = 1_767_603_600  # 5 January 2026
_SENTENCES = (
    "My order {code} has not arrived, and the tracking page has shown nothing new since Monday.",
    "Please send the invoice for ${amount} to the new address.",
    "I have moved the appointment to the {day}th, since the earlier one did not suit you.",
    "Thanks, that helps a lot.",
    "The refund of ${amount} under the reference {code} should reach your account within {day} days.",
    "Could you check whether the warranty still covers the battery?",
    "We prefer a room on a quiet floor, away from the lift.",
    "The replacement part is number {code}.",
    "Let me look that up for you.",
)


def sentences(chance: random.Random, count: int) -> str:
    return " ".join(
        each.format(
            code=f"QX-{chance.getrandbits(20):05X}", amount=chance.randrange(5, 900), day=chance.randrange(4, 21)
        )
        for each in chance.sample(_SENTENCES, count)
    )


def events(count: int, *, a_history: int = 50, histories_a_subject: int = 4) -> Iterator[dict[str, Any]]:
    """One history after another. As a line of JSON, each event has EVENT_BYTES bytes."""
    chance = random.Random(0)
    for number in range(count):
        history, turn = divmod(number, a_history)
        event = {
            "subject": f"person-{history // histories_a_subject}",
            "history": f"ticket-{history}",
            "id": str(turn + 1),
            "role": ("user", "assistant")[turn % 2],
            "time": iso(_START + 10 * number),
            "text": "",
        }
        yield event | {"text": sentences(chance, len(_SENTENCES))[: EVENT_BYTES - len(json.dumps(event))]}


def turns(count: int, a_history: int, most_sentences: int) -> list[dict[str, Any]]:
    """Events of varied lengths, for models. No two have the same text, so no repeat can be skipped."""
    chance = random.Random(0)
    return [
        event | {"text": f"About case {1000 + number}: {sentences(chance, chance.randint(1, most_sentences))}"}
        for number, event in enumerate(events(count, a_history=a_history))
    ]


def write_events(path: Path, count: int, **layout: int) -> Path:
    with path.open("w") as file:
        file.writelines(json.dumps(event) + "\n" for event in events(count, **layout))
    return path
