"""A list of subjects, as editors and spreadsheets save it."""

import pytest

from sourcekeep.errors import BadInput
from sourcekeep.ledger.importers.subject_lists import read_subjects

NAMES = ["ada@example.org", "José Müller", "auth0|0042"]
PLAIN = "\n".join(NAMES)


@pytest.mark.parametrize(
    "content",
    [
        PLAIN.encode(),
        PLAIN.encode("utf-8-sig"),
        PLAIN.encode("cp1252"),
        f"```csv\nsubject\n{PLAIN}\n```".encode(),
        PLAIN.replace("\n", "\r\n").encode("utf-16"),
        PLAIN.replace("\n", "\r").encode(),
        ("\n\n" + PLAIN.replace("\n", " \u00a0\n \n\t") + "\n\n").encode(),
        ("sep=;\nSubject;;\n;;\n" + PLAIN.replace("\n", ";;\n;")).encode(),
        "".join(f'"{name}",""\r\n' for name in ["subject", *NAMES]).encode(),
        b"".join(f"{name}\n".encode("utf-8-sig") for name in NAMES),
    ],
)
def test_each_way_of_saving_a_list_gives_the_same_names(content):
    assert read_subjects(content) == NAMES


def test_a_name_may_have_punctuation():
    lines = ["Doe, Jane", '"cn=jo,dc=org"', '"Jo ""JJ"" Lee"', "#41", "[guest]", '"subject"']
    assert read_subjects("\n".join(lines).encode()) == [
        "Doe, Jane",
        "cn=jo,dc=org",
        'Jo "JJ" Lee',
        "#41",
        "[guest]",
        "subject",
    ]


@pytest.mark.parametrize(
    ("content", "fault"),
    [
        (b"ada\nbo,2026-01-05", "Line 2 of the list has several columns"),
        (b"ada\tasked by phone", "several columns"),
        (b'"ada";"bo"', "several columns"),
        (b"ada@example.org, bo@example.org", "several columns"),
        (b"Leavers in May\nsubject\nada", "Line 2 of the list is a heading"),
        (b'"ada\nlovelace"', "does not close"),
        (b'["ada"]', "JSON"),
        (b'{"subject": "ada"}', "JSON"),
        (b"1.23457E+11", "rounded"),
        (b"PK\x03\x04\x14\x00\x06\x00", "not text"),
        ("é\nè\nà\n".encode() + b"\xff", "Line 4 of the list is not text"),
        (b"a" * 1025, "longer than"),
        (b"subject\n \n", "names no subject"),
    ],
)
def test_what_could_be_misread_is_refused(content, fault):
    with pytest.raises(BadInput, match=fault):
        read_subjects(content)
