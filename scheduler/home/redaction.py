"""Decides which values in a home's settings are secrets, and so are redacted from prompts, logs and notifications."""

import re
from urllib.parse import unquote

_SECRET_NAME = re.compile(r"(?i)key|token|secret|pass|pwd|cred|auth|private|sign|hook|dsn|cookie|session")
_NEVER_SECRET_NAME = re.compile(
    r"(?i)WAKEFUL_(HOME|MODEL_CACHE)|\w+_BASE_URL|AZURE_OPENAI_ENDPOINT|TZ|LANG|LC_\w+|XDG_\w+"
)
_MAIL_ADDRESS = re.compile(r"^[\w.+-]+@[\w.-]+$")
_SERVICE_URL = re.compile(r"(?!https?:)\w+://")
_URL_PASSWORD = re.compile(r"://[^/:@]*:(.+)@|[?&]password=([^&]+)")


def may_be_secret(name: str, value: str) -> bool:
    """Whether a variable in .env looks like a secret, by its name or by its value.

    Not every value counts: redacting `production` or a mail address would spoil instructions and results.
    """
    if _NEVER_SECRET_NAME.fullmatch(name):
        return False
    if _SECRET_NAME.search(name) or "secret" in value.lower():
        return True
    words = re.findall(r"[^\W_]{6,}", _MAIL_ADDRESS.sub("", value))
    return any(len(word) >= 16 or not word.isalpha() for word in words) or bool(_SERVICE_URL.match(value))


def passwords_in(url: str) -> list[str]:
    """The passwords in a URL, each both as it is written and percent-decoded."""
    passwords = map("".join, _URL_PASSWORD.findall(url))
    return [spelling for password in passwords for spelling in (password, unquote(password))]
