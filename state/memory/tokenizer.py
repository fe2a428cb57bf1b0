"""Turning text into search terms.

SQLite and PostgreSQL both index these terms instead of tokenizing the text themselves. So they find the same chunks,
and nothing in a query can be read as search syntax.
"""

import re
import threading
import unicodedata
from functools import lru_cache

from Stemmer import Stemmer  # pyright: ignore[reportAttributeAccessIssue]

from ..common.text import shorten

MAX_TERM = 64
MAX_QUERY = 20_000
MAX_QUERY_TERMS = 1000

_HAN = "\u3400-\u9fff\U00020000-\U000323af"
# Thai, Lao, Myanmar, Khmer, kana and Han have no spaces, and Korean joins particles to its words.
_UNSPACED = f"\u0e01-\u0eff\u1000-\u109f\u1780-\u17d3\u3041-\u30fa\u30fc\uac00-\ud7a3{_HAN}"
_INDIC = "\u0900-\u0963\u0966-\u0dff"  # `re` does not count the vowel signs of Indic scripts as letters.
_EMOJI = "\u2600-\u27bf\U0001f300-\U0001faff"
_TOKEN = re.compile(f"([{_UNSPACED}]+)|((?:[^\\W_{_UNSPACED}]|[{_INDIC}])+|[{_EMOJI}])")
_IDEOGRAPH = re.compile(f"[{_HAN}]")
# The breve of the Cyrillic short i is kept: that is a letter of its own, which the stemmer needs.
_ACCENTS = re.compile(
    "(?!(?<=\u0438)\u0306)[\u00ad\u0300-\u036f\u0591-\u05bd\u05bf-\u05c7\u0640\u064b-\u065f\u200c\u200d]"
)
_PLAIN_LETTERS = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "\u0131": "i", "æ": "ae", "œ": "oe"})
_ENGLISH, _RUSSIAN = Stemmer("english", 0), Stemmer("russian", 0)
_stemmer_lock = threading.Lock()


def terms(text: str) -> list[str]:
    """Return the text's terms in order: stems without case or accents, and character pairs for unspaced scripts."""
    found: list[str] = []
    for unspaced, word in _TOKEN.findall(_fold_case_and_accents(text)):
        if word:
            found.append(_stem(word[:MAX_TERM]))
        else:
            found += [unspaced[start : start + 2] for start in range(max(len(unspaced) - 1, 1))]
            found += _IDEOGRAPH.findall(unspaced)
    return found


def query_terms(query: str) -> list[str]:
    """Return the query's distinct terms. Stop words are left out, unless the query has no others.

    Of a long query, only the beginning and the end are used.
    """
    found = list(dict.fromkeys(terms(shorten(query, MAX_QUERY))))
    found = [term for term in found if term not in _STOP_WORDS] or found
    half = MAX_QUERY_TERMS // 2
    return found[:half] + found[half:][-half:]


def _fold_case_and_accents(text: str) -> str:
    if text.isascii():
        return text.lower()
    bare = _ACCENTS.sub("", unicodedata.normalize("NFKD", text).casefold())
    return unicodedata.normalize("NFC", bare).translate(_PLAIN_LETTERS)


@lru_cache(maxsize=20_000)
def _stem(word: str) -> str:
    with _stemmer_lock:
        return (_RUSSIAN if "\u0430" <= word[0] <= "\u044f" else _ENGLISH).stemWord(word)


_STOP_WORDS = frozenset(
    terms(
        """a about am an and any are as at be been but by can could did do does for from had has have he her him his
        how i if in into is it its me my of on or our s she should so some t than that the their them then there these
        they this those to was we were what when where which who whom whose why will with would you your"""
    )
)
