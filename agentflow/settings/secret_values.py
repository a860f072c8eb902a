"""Decides which part of a variable's value is secret."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from urllib.parse import unquote

from agentflow.core.secrets import MIN_SECRET_CHARS, Secret
from agentflow.settings.secrets import secrets_in

_MIN_PASSWORD_CHARS = 6

# Names are matched in upper case, with an underscore between their words.
_SECRET_NAME = re.compile(
    r"""PASSWORD|PASSWD|PASSPHRASE|PASSCODE|SECRET|CREDENTIAL|TOKEN(?!S|IZ)|AUTHORIZATION
    |(^|_)(PASS|PW|PAT|PIN|PSK|SALT|PEPPER|MNEMONIC)\d*(_|$)|_PWD(_|$)|(DB|ROOT|ADMIN|USER)(PASS|PWD?)$|(^|_)AUTH$
    |(API|APP|ACCESS|PRIVATE|SIGNING|ENCRYPTION|MASTER|LICENSE|AUTH)_?KEY""",
    re.VERBOSE,
)
# These say something about a secret, as PASSWORD_FILE and TOKEN_TTL do, and hold none.
_ABOUT = (
    "FILE|PATH|DIR|URLS?|URI|ENDPOINT|LENGTH|TTL|EXPIR[A-Z]+(_IN)?|LIFETIME|TIMEOUT|NAME|HEADER"
    "|TYPE|ALGORITHM|ROUNDS|ENABLED|SECONDS|MINUTES|HOURS|DAYS|MS"
)
_ABOUT_NAME = re.compile(rf"(^|_)({_ABOUT})$")
_SETTING_NAME = re.compile(
    rf"""(^|_)({_ABOUT}|HOSTS?|HOSTNAME|SERVER|DOMAINS?|PORT|ORIGINS?|REGION|ZONE|TIMEZONE|TZ
    |ENV|ENVIRONMENT|STAGE|MODE|LEVEL|FORMAT|VERSION|LANG|LANGUAGE|LOCALE|CURRENCY|CHARSET
    |USER|USERNAME|EMAIL|FROM|ADDRESS|DATABASE|DB|SCHEMA|TABLE|BUCKET|QUEUE|TOPIC|CHANNEL|PREFIX
    |MODEL|PROVIDER|DRIVER|BACKEND|ENGINE|CONNECTION|STORE|DISK|MODULE|APP|PROJECT|BRANCH
    |PYTHONPATH|FOLDER|ROOT|HOME|TITLE|DESCRIPTION|SIZE|LIMIT|SCOPES?|OPTIONS|OPTS|FLAGS|CRON|SCHEDULE)
    (_(\d+|PROD|PRODUCTION|DEV|TEST|STAGING|LOCAL))?$""",
    re.VERBOSE,
)

_FLAG = re.compile(r"true|false|yes|no|on|off|null|none|nil|0|1", re.IGNORECASE)
_REFERENCE = re.compile(r"\$[A-Z_][A-Z0-9_]*|\$\{\w+\}|\$\(.*\)")
_DEFAULT = re.compile(r"\$\{\w+:?[-=](.*)\}")
# What was copied from a template is nobody's key, and the template may show it.
_UNFILLED = re.compile(r"(?=.*(your|change|replace|xxx|\.\.\.))[a-z<>. _-]+", re.IGNORECASE)
_URL = re.compile(r"[a-z][\w+.:-]*://\S*", re.IGNORECASE)
_LOCAL_URL = re.compile(r"[\w+:]+://(localhost|127\.0\.0\.1|0\.0\.0\.0|\[::1\]|/?:memory)([:/]|$)")
# In a URL, and in the connection strings of Go's MySQL driver and of Oracle.
_LOGIN = re.compile(
    r"://[^/\s:@]*:(\S+)@|^[\w.-]+:([^\s/]\S*)@(?:tcp\(|unix\(|[\w.-]+[:/])"
    r"|^(?:jdbc:oracle:\w+:)?\w+/([^\s/@]+)@(?://)?(?!v\d|latest|main|master)[A-Za-z][\w.-]*(?:$|:\d+[:/]|/)"
)
_FIELD = re.compile(r"""(?<![\w-])([\w-]+)(?:=|"\s*:\s*(?="))("[^"]*"|'[^']*'|[^;&\s"']+)""")
_TOKEN = re.compile(r"[\w.+~-]{16,}")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_CHANGE_OF_KIND = re.compile(r"(?=[a-z][A-Z]|[A-Za-z]\d|\d[A-Za-z])")
_PRONOUNCEABLE = r"(?!(?i:.*[^aeiouy_ -]{5}))"
_WORD = re.compile(rf"{_PRONOUNCEABLE}([A-Z]?[a-z]{{1,12}}|[A-Z]{{1,12}})|\d{{1,8}}")
_TWO_WORDS = re.compile(rf"{_PRONOUNCEABLE}[A-Z]?[a-z]{{1,12}}[ _-][A-Z]?[a-z]{{1,12}}")
_PATH_PART = r"(?:[A-Z]?[a-z_.-]|[A-Z]{2,}+[_./-]|\d++[_./-]|\d++$)"
_FULL_PATH = re.compile(rf"(~|\.{{0,2}}|\$\w+|\$\{{\w+\}})/(?:{_PATH_PART}|/)*")
_FILE_NAME = re.compile(
    rf"(?:{_PATH_PART}|/)+\.(jsonl?|ya?ml|toml|ini|xml|txt|[ct]sv|log|db|sqlite3?|pem|key|crt|p12)"
)
# A long value with both letters and digits may be a key, whatever its parameter is called.
_QUERY = r"(\?(?!.*=(?=\w*\d)(?=\w*[A-Za-z])\w{8})[\w=&.-]*)?"
_ORDINARY_URL = re.compile(rf"([\w+.:-]+://)?[\w.:${{}}-]*(/(?:{_PATH_PART}|/)*)?{_QUERY}")
_SETTING_VALUE = re.compile(r"""[\w .,:/@+*=<>()\[\]${}"'\\~-]+""")
# A quantity, a version, a date, a colour, a host, an email address, a path, or a level or stage.
_PLAIN_VALUE = re.compile(
    rf"""-?\d{{1,8}}(\.\d+)*\ ?[a-zA-Z%]{{,3}}|v\d+(\.\d+)*|\d{{4}}-\d\d-\d\d|\#[\da-f]{{6}}
    |(localhost|[a-z\d-]+(\.[a-z\d-]+)*\.(com|org|net|io|dev|local|internal)|[\d.]{{7,15}})(:\d+)?
    |[\w.+-]+@[a-z\d-]+(\.[a-z\d-]+)*\.[a-z]{{2,}}
    |(?=.*/)(?:{_PATH_PART}|/)+
    |(?i:trace|debug|info|warn|warning|error|development|production|staging|test|local|utf-?8)""",
    re.VERBOSE,
)


@dataclass(frozen=True)
class VariableAssignment:
    name: str
    value: str
    prefix: str  # From the name to the value, as the file spells it.


class _Kind(Enum):
    PLAIN = auto()
    WORD = auto()  # It may be a password, but code and prose hold it too.
    SECRET = auto()


def variable_secrets(
    name: str, value: str, source: str, *, own: bool = False, prefix: str = ""
) -> Iterator[Secret]:
    """All of a value, unless it is plainly no secret. `prefix` is what precedes it on its line."""
    value = value.strip()
    if default := _DEFAULT.fullmatch(value):
        value, prefix = default[1], prefix + value[: default.start(1)]
    kind = _kind(name, value)
    own = own and not _UNFILLED.fullmatch(value)
    if kind is _Kind.WORD:
        yield from (Secret(value, source, own, each) for each in {prefix, f"{name}="} - {""})
    elif kind is _Kind.SECRET:
        parts = dict.fromkeys([value, *_passwords(value), *_pieces(name, value)])
        yield from (Secret(part, source, own) for part in parts if not _is_word(part))


def labelled_secrets(name: str, value: str, source: str) -> Iterator[Secret]:
    """Only what a name or a shape marks as secret, for places where most values are not."""
    if is_secret_name(name) or (_URL.fullmatch(value) and "HOOK" in name.upper()):
        yield from variable_secrets(name, value, source)
    parts = [*secrets_in(name, value), *_passwords(value)]
    yield from (Secret(part, source) for part in parts if not _is_word(part))


def url_tokens(text: str) -> list[str]:
    """The random-looking parts of the paths and queries of the web addresses in a text."""
    paths = re.findall(r"""https?://[^\s/"']+(/[^\s"'<>]*)""", text)
    return [part for path in paths for part in re.findall(r"[\w-]+", path) if _is_random(part)]


def holds_password(value: str) -> bool:
    return any(_passwords(value))


def _kind(name: str, value: str) -> _Kind:
    if not value or _FLAG.fullmatch(value) or _REFERENCE.fullmatch(value):
        return _Kind.PLAIN
    if holds_password(value) or _is_random(value):
        return _Kind.SECRET
    if _URL.fullmatch(value):
        is_public = all(_is_public_url(name, url) for url in value.split(","))
        return _Kind.PLAIN if is_public else _Kind.SECRET
    if _FULL_PATH.fullmatch(value) or _FILE_NAME.fullmatch(value):
        return _Kind.PLAIN
    if is_secret_name(name):
        return _Kind.WORD if _is_word(value) else _Kind.SECRET
    is_setting = _SETTING_NAME.search(_in_words(name)) and _SETTING_VALUE.fullmatch(value)
    if is_setting and not (_in_words(name).endswith("USER") and ":" in value):
        return _Kind.PLAIN
    if all(_PLAIN_VALUE.fullmatch(item.strip()) for item in value.split(",")):
        return _Kind.PLAIN
    return _Kind.WORD if _is_word(value) or _TWO_WORDS.fullmatch(value) else _Kind.SECRET


def _is_public_url(name: str, url: str) -> bool:
    """A webhook's address is all that it takes to use it, and so may be one with an odd path."""
    if _LOCAL_URL.match(url):
        return True
    is_hook = "hook" in f"{name} {url}".lower() or "SECRET" in name.upper()
    return bool(_ORDINARY_URL.fullmatch(url)) and not (is_hook or is_secret_name(name))


def _passwords(value: str) -> Iterator[str]:
    """Those inside a URL, a connection string or JSON."""
    found = [login[1] or login[2] or login[3] for login in _LOGIN.finditer(value)]
    for label, text in _FIELD.findall(value):
        if is_secret_name(label) or label.lower() in ("pwd", "key", "sig", "accountkey"):
            found.append(text.strip("\"'"))
    for password in found:
        if password and not (_REFERENCE.fullmatch(password) or _FLAG.fullmatch(password)):
            yield from (password, unquote(password))


def _pieces(name: str, value: str) -> Iterator[str]:
    """The parts that a program may print alone: a key's lines, a list's items, a URL's token."""
    each_counts = "\n" in value or is_secret_name(name)
    for piece in map(str.strip, re.split(r"\n|\\n|,", value)):
        is_structure = piece.startswith("-----") or '"' in piece
        is_short = len(piece) < MIN_SECRET_CHARS
        if not (is_structure or is_short) and (each_counts or _is_random(piece)):
            yield re.sub(r"^(Bearer|Basic|Token) ", "", piece)
        if not re.fullmatch(r"[\w+/=]+", piece):
            yield from filter(_is_random, _TOKEN.findall(piece))
    if is_secret_name(name) and (login := re.fullmatch(r"[\w.@-]+:([^\s/]+)", value)):
        yield login[1]


def is_secret_name(name: str) -> bool:
    words = _in_words(name)
    return bool(_SECRET_NAME.search(words)) and not _ABOUT_NAME.search(words)


def _in_words(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|\W", "_", name).upper()


def _is_word(value: str) -> bool:
    return len(value) < _MIN_PASSWORD_CHARS or bool(_WORD.fullmatch(value))


def _is_random(value: str) -> bool:
    runs = re.findall(r"[A-Za-z0-9]{12,}", value)
    mixed = (len(run) >= 24 or len(_CHANGE_OF_KIND.findall(run)) >= 4 for run in runs)
    return any(mixed) or bool(_UUID.search(value))
