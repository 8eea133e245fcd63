"""Tell which field each of a table's headings stands for."""

import re
from collections.abc import Mapping
from itertools import product


def _spellings(*, first: str, speakers: str, nouns: str, last: str) -> str:
    """Return the headings in `first`, then those such as 'Questions' and 'Customer question', then those in `last`."""
    singulars = [speaker + noun for speaker, noun in product(speakers.split(), nouns.split())]
    plurals = [re.sub("y$", "ie", heading) + "s" for heading in first.split() + singulars]
    return " ".join([first, *singulars, *plurals, last])


# The headings that stand for each field, the likeliest first.
_HEADINGS = {
    "text": "text content message messagetext messagecontent messagebody body utterance msg transcript",
    "role": "role speakerrole senderrole authorrole messagerole sendertype authortype speakertype",
    "name": "speaker sender author from name speakername sendername authorname username participant who",
    "time": "timestamp datetime createdat sentat createtime created sent time ts timeutc timestamputc starttime",
    "date": "date day",
    "subject": "subject subjectid",
    "history": "history historyid conversationid conversation sessionid session threadid thread chatid chat ticketid"
    " ticket dialogueid dialogid convid callid",
    "id": "messageid msgid eventid id turnid",
    "also_about": "alsoabout",
    "corrects": "corrects",
    "prompt": _spellings(
        first="prompt question usermessage userinput input query",
        speakers="user human customer client visitor",
        nouns="message msg text input prompt question query request utterance",
        last="questiontext prompttext inputtext instruction instructions request requests inquiry enquiry q user human",
    ),
    "reply": _spellings(
        first="response answer reply completion assistantmessage botresponse output",
        speakers="assistant bot chatbot ai agent model llm gpt chatgpt support",
        nouns="message msg text output response answer reply",
        last="answertext responsetext replytext outputtext assistant bot ai chatbot a",
    ),
}
FIELDS = tuple(_HEADINGS)
_FLAGS = ("assistant", "bot", "ai", "chatbot", "a")  # Beside a column of text, these may say who speaks.

# Where a table lacks the headings above, one such as 'FAQ question', 'Answer given' or 'Frage' may stand in.
_NOUNS = {
    "prompt": "questions?|quer(?:y|ies)|prompts?"
    "|fragen?|preguntas?|perguntas?|domand[ae]|vraag|вопросы?|问题|質問|질문",
    "reply": "answers?|responses?|repl(?:y|ies)"
    "|antwort(?:en)?|respuestas?|respostas?|rispost[ae]|r[ée]ponses?|antwoord|ответы?|答案|回答|답변",
}
_NO_DIALOGUE = ("has ", "is ", "no ", "n ", "num ", "total ", "max ", "min ", "system ")  # as in 'has answer'


def normalise_heading(heading: str) -> str:
    """Return a heading without its case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", heading.lower())


def stands_for(field: str, heading: str) -> bool:
    """Return whether a heading is one of a field's."""
    return normalise_heading(heading) in _HEADINGS[field].split()


def match_columns(cells: list[str], chosen: Mapping[str, str]) -> dict[str, int]:
    """Return the place of each field's column. `chosen` holds the headings that the user gave, by field."""
    indexes: dict[str, int] = {}
    for index, cell in enumerate(cells):
        if heading := normalise_heading(cell):
            indexes.setdefault(heading, index)

    columns = {}
    for field, spelled in chosen.items():
        heading = normalise_heading(spelled)
        if heading in indexes:
            columns[field] = indexes[heading]
    for field, headings in _HEADINGS.items():
        if field in chosen:
            continue
        for heading in headings.split():
            if heading in indexes and indexes[heading] not in columns.values():
                columns[field] = indexes[heading]
                break

    if "text" not in columns and "text" not in chosen:
        for field in _NOUNS.keys() - columns.keys() - chosen.keys():
            stand_ins = [index for index, cell in enumerate(cells) if _may_stand_in(field, cell)]
            if len(stand_ins) == 1 and stand_ins[0] not in columns.values():
                columns[field] = stand_ins[0]

    if "text" in columns and "text" not in chosen and _has_replies(columns, cells, chosen):
        text = columns.pop("text")
        names_person = "prompt" in columns and normalise_heading(cells[columns["prompt"]]) in ("user", "human")
        if "prompt" not in columns or (names_person and "prompt" not in chosen):
            columns["prompt"] = text
    return columns


def _may_stand_in(field: str, heading: str) -> bool:
    words = re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", heading).strip().lower()
    noun = f"(?:{_NOUNS[field]})"
    is_named = re.fullmatch(rf"(?:\w+ )?{noun}|{noun} (?:asked|given|provided|body)", words)
    return bool(is_named) and not words.startswith(_NO_DIALOGUE)


def _has_replies(columns: Mapping[str, int], cells: list[str], chosen: Mapping[str, str]) -> bool:
    """Return whether each row holds a prompt and its reply, though a heading such as 'message' is among them."""
    if "reply" not in columns:
        return False
    if "reply" in chosen:
        return True
    has_speakers = "role" in columns or "name" in columns
    return not has_speakers and normalise_heading(cells[columns["reply"]]) not in _FLAGS
