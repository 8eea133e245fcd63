"""The regular expressions that recognise each kind of value. values.py interprets their matches."""

import regex

from sourcekeep.repair.text.words import LETTER

NUMBER_WORDS = {
    "zero": "0",
    "one": "1",
    "two": "2",
    "three": "3",
    "four": "4",
    "five": "5",
    "six": "6",
    "seven": "7",
    "eight": "8",
    "nine": "9",
    "ten": "10",
    "eleven": "11",
    "twelve": "12",
    "thirteen": "13",
    "fourteen": "14",
    "fifteen": "15",
    "sixteen": "16",
    "seventeen": "17",
    "eighteen": "18",
    "nineteen": "19",
    "twenty": "20",
    "thirty": "30",
    "forty": "40",
    "fifty": "50",
    "sixty": "60",
    "seventy": "70",
    "eighty": "80",
    "ninety": "90",
    "hundred": "100",
    "thousand": "1000",
    "million": "1000000",
    "dozen": "12",
}
_SPELLED = "|".join(word for word in NUMBER_WORDS if word != "one")  # "one" is seldom a number.
MONTH = (
    r"(?i:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?"
    r"|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\b\.?"
)
CURRENCY_CODES = {
    **dict.fromkeys(["$", "us$", "dollar", "dollars"], "usd"),
    **dict.fromkeys(["€", "euro", "euros"], "eur"),
    **dict.fromkeys(["£", "pound", "pounds"], "gbp"),
    **dict.fromkeys(["¥", "円", "yen"], "jpy"),
    **dict.fromkeys(["₹", "rs", "rupee", "rupees"], "inr"),
    **dict.fromkeys(["元", "yuan", "rmb"], "cny"),
    **dict.fromkeys(["₽", "rubles", "roubles"], "rub"),
    **dict.fromkeys(["₩", "원"], "krw"),
    **dict.fromkeys(["r$", "reais"], "brl"),
    **dict.fromkeys(["c$", "ca$"], "cad"),
    **dict.fromkeys(["a$", "au$"], "aud"),
    **dict.fromkeys(["kroner", "kronor"], "kr"),
    "francs": "chf",
    "zł": "pln",
    "kč": "czk",
}
POWERS_OF_TEN = {"k": 3, "thousand": 3, "lakh": 5, "m": 6, "million": 6, "mio": 6, "crore": 7, "bn": 9, "billion": 9}
_CODES = "usd|eur|gbp|chf|jpy|cad|aud|inr"
_CURRENCY = (
    rf"(?:(?i:{_CODES}|dollars?|euros?|pounds?|yen|yuan|rupees?|ro?ubles|reais|francs"
    r"|kron[eo]r|kr|zł|kč)|Rs|CNY|RMB|SEK|NOK|DKK|PLN|CZK|HUF|BRL|MXN|NZD|SGD|HKD|ZAR|KRW|RUB|TRY|AED)(?!\p{L})"
)
_NUMBER = (
    r"(?:(?:\d{1,3}(?:,\d{3})+|\d{1,2}(?:,\d\d)+,\d{3})(?!\d)(?:\.\d+)?"  # 1,234.50 and 1,23,456
    r"|\d{1,3}(?:\.\d{3})+,\d+|\d{1,3}\.\d{3}\.\d{3}(?!\.?\d)"  # 1.234,50 and 1.234.567, but no IP address
    r"|\d{1,3}(?:['’\u00a0\u202f\u2009]\d{3})+(?!\d)(?:[.,]\d+)?"  # 1'234.50, or with a space that does not break
    r"|\d+(?:[.,]\d+)?)"
)
# Beside a currency, plain spaces group digits too. Elsewhere they part numbers, as in a phone number.
_SUM = (
    rf"(?P<sum>[1-9]\d{{0,2}}(?:(?: \d{{3}}){{1,5}}|(?:\.\d{{3}}){{2,5}})(?!\d)(?:[.,]\d+)?|{_NUMBER})"
    r"(?:[.,]\p{Pd}(?!\d))?"
    r"(?:(?P<power>(?i:k|m|bn))\b| (?P<power>(?i:thousand|[mb]illion|mio|lakh|crore))s?\b(?:\.(?= ?€))?)?"
)
_GAP = r"[ \u00a0\u202f]?"
_DAY = r"\d{1,2}(?:st|nd|rd|th)?\b"
_CAPITALISED = r"\p{Lu}\p{Ll}[\p{L}\p{M}]*+(?:[-'’]\p{Lu}\p{L}+)*|\p{Lu}['’]\p{Lu}\p{Ll}+"
_END = rf"(?![-_/.:]?{LETTER})"  # Digits that run on into more letters are part of a code.
# Where two kinds match at one place, the earlier one wins.
_PATTERN_BY_KIND = {
    "email": r"[\w.+-]{1,64}@[\w-]+(?:\.[\w-]+)+",
    "url": r"(?:https?://|www\.)[^\s<>\"]*[^\s<>\".,;:!?)]",
    "date": (
        rf"(?P<year>\d{{4}})-(?P<month>\d\d)-(?P<day>\d\d)(?![-\d])"
        rf"|(?:(?P<month>{MONTH}) (?:the )?(?P<day>{_DAY})(?![:.,]\d)|(?P<day>{_DAY}) (?:of )?(?P<month>{MONTH}))"
        r"(?:,? (?P<year>\d{4})\b)?"
    ),
    "time": r"(?P<hour>\d{1,2})(?::(?P<minute>\d\d)(?::\d\d)?(?: ?(?P<half>[AaPp])\.?[Mm]\b)?"
    r"| ?(?P<half>[AaPp])\.?[Mm]\b)" + _END,
    "amount": rf"(?P<unit>(?:US|CA?|AU?|R)\$|\p{{Sc}}|{_CURRENCY})(?:(?<=Rs|kr)\.)?{_GAP}{_SUM}"
    rf"|(?=\d)(?:(?P<sum>{_NUMBER}){_GAP}(?P<unit>%)|{_SUM}{_GAP}(?P<unit>\p{{Sc}}(?!\d)|[円元원]|{_CURRENCY}))",
    "phone": r"(?:\+\d{1,3}[ .-]?)?(?:\(\d{1,4}\)[ .-]?)?\d{1,5}(?:[ -]\d{2,5}){2,5}" + _END,
    "number": rf"{_NUMBER}(?:st|nd|rd|th)?{_END}|(?i:{_SPELLED})\b(?!-\d)",
    "code": (
        rf"(?={LETTER}{{0,64}}(?:[-./:]{LETTER}{{1,64}}){{0,8}}?[-./:]?[\d_])"  # has a digit or "_"
        rf"{LETTER}++(?:[-./:]{LETTER}++)*+"  # QX-7F3K
        r"|\p{Lu}{2,}+(?:-\p{L}+)+"  # QX-ab
        r"|\p{Lu}{3,}+\b"  # QXF
        r"|\p{Ll}++\p{Lu}\p{L}*+"  # quietHarbour
        r"|\p{Ll}{3,}+(?:-\p{Ll}{3,}+){2,}"  # quiet-blue-harbour
    ),
    "name": rf"(?:{_CAPITALISED})(?: (?:(?:de|van|von|der|la|da|bin|al) )*(?:{_CAPITALISED}))*",
    "quote": r"(?<=[\"“‘]|(?<!\w)')\w[^\"“”‘’'\n]{1,40}(?=[\"”’]|'(?!\w))",
}
# Most words are plain and in lower case. Passing over them halves the time.
_MAY_START = rf"(?=\S)(?:(?![a-z]++ )|(?<=[\"“‘'])|(?={MONTH}|(?:{_CODES}|kr) |(?i:{_SPELLED})))"
_ANY_KIND = "|".join(f"(?P<is_{kind}>{pattern})" for kind, pattern in _PATTERN_BY_KIND.items())
# A match's last group is named `is_` and its kind.
VALUE = regex.compile(rf"(?V1)(?<!{LETTER}){_MAY_START}(?:{_ANY_KIND})")
MONTH_OR_WEEKDAY = regex.compile(rf"{MONTH}|(?:Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day")
