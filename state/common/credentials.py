"""Recognizes secrets by the name of their variable and by the look of their value."""

import re
from urllib.parse import unquote


def _word_set(words: str) -> frozenset[str]:
    return frozenset(words.split())


# These mark a secret wherever they stand in a name. They may end a longer word, as in PGPASSWORD.
_SECRET_WORD = re.compile(
    r"\w*(PASSWORDS?|PASSWD|PASSPHRASE|PASSCODE|SECRETS?|TOKEN|CREDENTIALS?)"
    r"|(API|ACCESS|SECRET|PRIVATE|AUTH|APP|MASTER|LICENSE|SIGNING)KEYS?|(SSH|DB|PG)PASS|CREDS|AUTHORIZATION"
)
# These have everyday meanings too, so they count only at the end of a name.
_SECRET_LAST_WORDS = _word_set(
    "KEY KEYS TOKENS PASS PWD PW PIN PAT PSK AUTH BEARER JWT COOKIE COOKIES DSN SALT PEPPER SIGNATURE SESSION"
)
_STAGES = _word_set("PROD PRODUCTION DEV TEST STAGING LIVE OLD NEW NEXT PREVIOUS V B BASE HEX VALUE")
# A name that ends in one of these is about a secret at most, as TOKEN_FILE is.
_SETTING_LAST_WORDS = _word_set(
    "FILE FILENAME PATH DIR FOLDER URL URI ENDPOINT HOST PORT NAME USER USERNAME EMAIL ID IDS ARN SHA COMMIT REVISION "
    "CHECKSUM DIGEST VERSION MODEL REGION MODE METHOD TYPE PROVIDER BACKEND STORE HEADER PREFIX FIELD COLUMN ENV VAR "
    "SCOPE SCOPES AUDIENCE ISSUER ALGORITHM FORMAT POLICY ENABLED REQUIRED LIMIT BUDGET COUNT SIZE LENGTH TTL LIFETIME "
    "EXPIRY EXPIRES TIMEOUT SECONDS DAYS SYMBOL ADDRESS IBAN SOCK SUBJECT "
    "ENVIRONMENT TENANT ORG ORGANIZATION WORKSPACE PROJECT TEAM LANGUAGE TOOLSETS"
)
_SECRET_IDS = _word_set("SECRET SESSION")
_COUNTING_WORDS = _word_set("MAX MIN NUM PER TOTAL INPUT OUTPUT DAILY MONTHLY")
_NOT_SECRET_KEYS = _word_set(
    "SORT ORDER GROUP PRIMARY FOREIGN PARTITION RANGE ROW INDEX UNIQUE JOIN LOOKUP SEARCH FILTER CACHE DEDUP DEDUPE "
    "ROUTING PROJECT ISSUE SPACE BOARD OBJECT STATE THREAD ID NAME DATE PUBLIC PUBLISHABLE"
)
_SWITCHES = _word_set("enabled disabled required optional default always include password bearer oauth2 digest")
_NEVER_SECRET = re.compile(r"PWD|OLDPWD|TZ|LANG|DESKTOP_SESSION|(LC|XDG)_\w+")
_NAME_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_PIECE = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
_FIELD_NAME = re.compile(r"[a-z]{1,12}([_.][a-z]{1,12}){1,2}|[a-z]{2,12}([A-Z][a-z]{1,12}){1,2}")
_PATH = re.compile(r"(~|\.\.?)?/[\w .@~/:-]*|[\w ./-]+\.(json|pem|key|txt|p12|ya?ml|csv|pdf|xlsx|md)")
_KNOWN_FORMAT = re.compile(
    r"(?<![\w-])(?:(?:sk-|[sr]k_(?:live|test)_|whsec_|gh[pousr]_|github_pat_|gl(?:pat|rt|dt)-|xox[a-z]-|xapp-|hf_|gsk_"
    r"|xai-|npm_|pypi-|shpat_|lin_api_|ntn_|dop_v1_|tvly-|hvs\.|SG\.|ya29\.|GOCSPX-|AIza|eyJ)[\w+/=.-]{10,}"
    r"|A[KS]IA[A-Z0-9]{16})|-----BEGIN [A-Z ]*PRIVATE KEY|^(?:Bearer|Basic) [\w+/=.~-]{12,}$"
)
_UUID = re.compile(r"(?i)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_URL = re.compile(r"([A-Za-z][\w+:-]*)://([^/?#\s]*)(\S*)")
_URL_LOGIN = re.compile(r"(\w+)://([^/:@\s]*):(\S+)@")
_PAIR = re.compile(r"""(?<![\w-])([\w-]+)(?:=|"\s*:\s*")((?:(?:Bearer|Basic) )?[^;&,"\s]+)""")
# Any other scheme is taken for a notification service, whose URL is its credential.
_PLAIN_SCHEMES = re.compile(
    r"https?|wss?|s?ftp|file|s3|gs|ssh|git|tcp|udp|unix|grpcs?|socks\w*|ldaps?|smtps?|imaps?|mqtts?|nats|amqps?|rediss?"
    r"|postgres(ql)?|mysql|mariadb|mssql|sqlite|mongodb|jdbc"
)


def secrets_in(name: str, value: str, *, declared: bool = False, may_be_random: bool = True) -> list[str]:
    """Return the texts to redact for a variable: its value, the passwords inside it, or nothing.

    A `declared` variable is one that the configuration uses as a secret. Without `may_be_random`, a value is no secret
    just for looking random, which suits the many ids in a process's environment.
    """
    value = value.strip()
    if _NEVER_SECRET.fullmatch(name) and not declared:
        return []
    words = _words(name)
    found = passwords_in(value)
    found += [text for key, text in _PAIR.findall(value) if _is_secret_name(_words(key), text)]
    if url := _URL.fullmatch(value):
        whole = _is_secret_url(words, url, may_be_random=may_be_random)
    else:
        may_be_random = may_be_random and not _is_setting_name(words) and not _PATH.fullmatch(value)
        whole = _is_secret_name(words, value) or (may_be_random and _looks_like_a_secret(value))
    if declared or whole or _KNOWN_FORMAT.search(value):
        found.append(value)
        # Files are redacted a line at a time, and a list of keys or a `Bearer` header is used in parts.
        parts = [] if url else re.split(r"[\s,]+", value)
        found += [part for part in parts if _KNOWN_FORMAT.search(part) or _has_random_run(part)]
    found += [text.split()[-1] for text in found if text.startswith(("Bearer ", "Basic "))]
    return found


def passwords_in(url: str) -> list[str]:
    """Return the password in a URL, both as it is written and percent-decoded.

    A password that is too short to redact or repeats the user's name, as in `postgres:postgres@`, would blank an
    ordinary word. It is returned together with that name.
    """
    passwords = re.findall(r"[?&]password=([^&\s]+)", url)
    if login := _URL_LOGIN.search(url):
        scheme, user, password = login.groups()
        is_ordinary = len(password) < 6 or password in (user, scheme, "password")
        passwords.append(f"{user}:{password}@" if is_ordinary else password)
    return [spelling for password in passwords for spelling in (password, unquote(password))]


def names_a_setting(name: str) -> bool:
    """Whether a variable's or a header's name says that it is no secret, as `X-Tenant-Id` does."""
    return _is_setting_name(_words(name))


def _words(name: str) -> list[str]:
    words = [word.upper() for word in _NAME_WORD.findall(name)]
    while len(words) > 1 and words[-1] in _STAGES:
        words.pop()
    return words or [""]


def _is_setting_name(words: list[str]) -> bool:
    if words[-1] == "ID" and _SECRET_IDS.intersection(words[-2:]):
        return False
    return words[-1] in _SETTING_LAST_WORDS or "PUBLIC" in words


def _is_secret_name(words: list[str], value: str) -> bool:
    if _is_setting_name(words) or value.lower() in _SWITCHES:
        return False
    if _PATH.fullmatch(value) and not (_has_random_run(value) or "PASS" in words[-1]):
        return False
    if value.replace("_", "").isdecimal() and (words[-1] == "TOKENS" or _COUNTING_WORDS.intersection(words)):
        return False
    if any(map(_SECRET_WORD.fullmatch, [*words, *map(str.__add__, words, words[1:])])):
        return True
    if words[-1] in ("KEY", "KEYS"):
        return not (_NOT_SECRET_KEYS.intersection(words[-2:]) or _FIELD_NAME.fullmatch(value))
    if words[-1] in ("SIGNATURE", "SESSION"):  # These may as well be the end of a mail, or a title.
        return " " not in value and any(map(str.isdigit, value))
    return words[-1] in _SECRET_LAST_WORDS


def _is_secret_url(words: list[str], url: re.Match[str], *, may_be_random: bool) -> bool:
    scheme, authority, rest = url.groups()
    if {"WEBHOOK", "HOOK"}.intersection(words) and rest.strip("/"):
        return True
    if _SECRET_WORD.fullmatch(words[-1]) or _has_random_run(authority.rpartition("@")[0].partition(":")[0]):
        return True
    if not may_be_random or {"BASE", "ENDPOINT"}.intersection(words):
        return False
    if not _PLAIN_SCHEMES.fullmatch(re.split("[+:]", scheme.lower())[0]):
        return True
    return _has_random_run(rest) or bool(_UUID.search(rest))


def _looks_like_a_secret(value: str) -> bool:
    if _has_random_run(value) or _UUID.search(value):
        return True
    if len(value) < 8 or re.search(r"\s|^[\w.+-]+@[\w-]+\.[\w.-]+$", value):
        return False
    is_password = all(re.search(kind, value) for kind in ("[a-z]", "[A-Z]", r"\d", "[!#$%&*^@?]"))
    return is_password or (len(value) >= 12 and bool({"SECRET", "PASSWORD"}.intersection(_words(value))))


def _has_random_run(value: str) -> bool:
    """Whether some run of letters and digits changes between them, or between cases, more often than words do."""
    if re.fullmatch(r"(?=.*[a-z][A-Z])[\w+/-]{24,}=*", value) and len(value) <= 3 * len(_PIECE.findall(value)):
        return True
    for run in re.findall(r"[A-Za-z0-9]{10,}", value):
        pieces = len(_PIECE.findall(run))
        if pieces >= 5 and len(run) <= pieces * (2.5 if len(run) < 16 else 3.5):
            return True
        few_vowels = not (run.isalpha() and run.istitle()) and len(re.findall("(?i)[aeiouy]", run)) < len(run) * 0.3
        if len(run) >= 16 and not run.isdecimal() and (few_vowels or re.fullmatch("(?i)[0-9a-f]+", run)):
            return True
        if len(run) >= 12 and pieces >= 4 and len(re.findall(r"\d+", run)) >= (2 if len(run) < 20 else 1):
            return True
    return False
