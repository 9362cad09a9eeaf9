"""What the name of a log's column says that it holds."""

import re
from enum import Enum, auto
from typing import NamedTuple

from bigridge.formats.tables.table import is_index_name


class Kind(Enum):
    USER = auto()
    ITEM = auto()
    RATING = auto()
    COUNT = auto()
    TIME = auto()  # whether it holds dates or plain numbers
    MOMENT = auto()  # a time if it holds dates, as "visit_time" may be how long the visit was
    LINE = auto()  # the line's own number
    DETAIL = auto()  # of the user, the item or the event
    ID = auto()  # of something else
    UNKNOWN = auto()


class Meaning(NamedTuple):
    kind: Kind
    rank: int = 0  # Of several columns of one kind, the lowest has the role.


_ID = "(ids?|idx|index|key|no|nr|num|number|code|uuid|guid|hash)"
_PEOPLE = (
    "customer|cust|client|member|visitor|account|person|reader|viewer|listener|player|reviewer"
    "|rater|critic|buyer|shopper|subscriber|student|household|profile|usuario|utilisateur|benutzer"
    "|nutzer|kunde|utente"
)
_THINGS = (
    "product|prod|movie|film|book|song|track|artist|album|article|sku|asin|isbn|game|video|place"
    "|venue|business|anime|joke|poi|stock|content|course|recipe|restaurant|app|show|ad|hotel"
    "|listing|post|offer|producto|produit|produkt|artikel"
)
_AMOUNTS = (
    "count|cnt|click|clicked|play|played|view|viewed|listen|visit|purchase|purchased|bought|like"
    "|liked|watched|quantity|qty|frequency|freq|checkin|interaction|time"
)
_DETAILS = (
    "category|cat|genre|type|class|brand|department|tag|group|status|position|pos|rank|price|cost"
    "|age|gender|sex|zip|zipcode|postcode|city|country|region|lat|latitude|lon|lng|longitude|device"
    "|platform|channel|source|language|year|month|hour|weekday|event|action|behaviou?r|text|comment"
)


def _id_of(words: str) -> str:
    return f"({words})s?( ?{_ID})?|id ?({words})"


# Of a name in lower case with a space between its words. The first that matches all of it decides.
_PATTERNS = [
    (Meaning(Kind.LINE), "index|(line|row) ?(no|nr|num|number)|line"),
    (Meaning(Kind.USER), f"{_id_of('user|usr')}|u ?id"),
    (Meaning(Kind.USER, 1), _id_of(_PEOPLE)),
    (Meaning(Kind.USER, 2), f"(user|{_PEOPLE}) ?name|.* (user|{_PEOPLE})( {_ID})?"),
    (Meaning(Kind.USER, 3), _id_of("session|basket|cart|playlist|row")),
    (Meaning(Kind.ITEM), f"{_id_of('item')}|i ?id"),
    (Meaning(Kind.ITEM, 1), _id_of(_THINGS)),
    (Meaning(Kind.ITEM, 2), f"(item|{_THINGS}) ?(name|title)|.* (item|{_THINGS})( {_ID})?"),
    (Meaning(Kind.ITEM, 3), _id_of("title|page|url|location|column|col")),
    (Meaning(Kind.DETAIL), ".*(release|publi|birth|sign ?up|regist|join|average|avg|mean).*"),
    (Meaning(Kind.TIME), "time ?stamp|date ?time|(unix|epoch) ?(time|timestamp)?|ts"),
    (Meaning(Kind.TIME, 1), "date|datum|fecha"),
    (Meaning(Kind.TIME, 2), "time|when|day|week"),
    (Meaning(Kind.RATING), "ratings?|stars?|overall|grade|note|bewertung"),
    (Meaning(Kind.RATING, 1), ".* (rating|stars)|.*score|value|vote"),
    (Meaning(Kind.COUNT), f"((n|num|is|has|total) ?)?({_AMOUNTS})s?|.*[^s]count|n|weight"),
    (
        Meaning(Kind.COUNT, 1),
        "(play|watch|dwell|listen|view|read)(ing)? ?time.*|time spent|.*duration.*"
        "|(ms|seconds|minutes|hours)( .*)?|label|strength|confidence",
    ),
    (Meaning(Kind.MOMENT), ".* (at|on|ts|dat)|.*(time|date|stamp)|(time|date|timestamp) .*"),
    (Meaning(Kind.DETAIL), f"(.* )?({_DETAILS})( ?({_ID}|name))?|id"),
    (Meaning(Kind.ID), f".* {_ID}|id .*"),
]


def meaning_of(name: str) -> Meaning:
    """In any style: user_id, userId, "User ID" and USERID are alike."""
    if is_index_name(name):
        return Meaning(Kind.LINE)
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name.partition(":")[0])  # RecBole adds ":token".
    words = " ".join(re.findall(r"[^\W_]+", spaced.casefold()))
    found = (meaning for meaning, pattern in _PATTERNS if re.fullmatch(pattern, words[-100:]))
    return next(found, Meaning(Kind.UNKNOWN))
