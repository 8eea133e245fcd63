"""Tell whether an English reply says yes or no."""

import regex

_OPENING = r"(?i)\W*(?:(?:oh|ah|well|great|perfect|thanks|thank you)\W+)?"
_YES_WORD = r"yes|yeah|yea|yep|yup|sure|ok|okay|alright|absolutely|definitely|of course|exactly|correct|perfect"
_GO_AHEAD = r"please do|go ahead|go for it|do it|let['’]s do|deal|agreed|confirmed|I confirm|I['’]ll take"
_IT_IS = r"(?:that|this|it)(?:['’][sd]| is| will| would)?(?: be| all)?"
_GOOD = r"good|great|fine|perfect|right|correct"
_APPROVAL = rf"(?:{_IT_IS}|sounds|works) (?:(?:sounds |works )?(?:{_GOOD}|for me)|works?|suits)"
_YES = regex.compile(rf"{_OPENING}(?:{_YES_WORD}|{_GO_AHEAD}|{_APPROVAL}|I (?:do|am)(?=\W*$))\b")
# These agree with an offer, but open much small talk too.
_PRAISE = regex.compile(rf"{_OPENING}(?:{_IT_IS} )?(?:{_GOOD}|sounds?|works?|suits)\b")
_NO = regex.compile(rf"{_OPENING}(?:no(?! problem| worries)|nope|nah|never|not (?:now|yet|really|at all|any ?more))\b")
_RESERVATION = regex.compile(
    r"(?i)\b(?:but|no(?! problem| worries)|not|instead|actually|change|rather|wrong|bad|else|other|another)\b|n['’]t\b"
)


def says_yes(reply: str) -> bool:
    """Return whether the reply opens with a yes, whatever follows."""
    return _YES.match(reply) is not None


def says_no(reply: str) -> bool:
    """Return whether the reply opens with a no."""
    return _NO.match(reply) is not None


def accepts(reply: str) -> bool:
    """Return whether the reply agrees, and without reservation."""
    agrees = says_yes(reply) or _PRAISE.match(reply) is not None
    return agrees and not _RESERVATION.search(reply)
