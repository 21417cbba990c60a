"""Keeping the values of environment variables out of text that comes from users' code.

A config holds `${oc.env:KEY}` in the place of a value, so our own words never have one. But an
exception, a line of a log or a file's path may repeat what the env was given.
"""

from __future__ import annotations

import functools
import hashlib
import os
import re
from collections.abc import Iterable
from urllib.parse import quote

# The variable that lists those to which the config refers. Child processes inherit it.
NAMES = "MARL_RUNNER_SECRETS"
SHORTEST = 6  # characters. A value such as 3 or `test` would be found in any text
SECRET_WORD = (
    r"(?:password|passwd|secret|credential|token|(?:api|access|private|secret|licen[cs]e)[_-]?key)"
)
# A private key, a URL with a password, or such a word before a value that is no code or reference.
SECRET_TEXT = re.compile(
    r"PRIVATE KEY-----|://[^\s/:@]+:[^\s/@$]+@|"
    + SECRET_WORD
    + r"""["']?[ \t]*[=:][ \t]*(?:["'][^\s"'{}]{12,}["']|"""
    + r"""(?=[\w/+=-]*\d)[\w/+=-]{12,}(?![\w(.[]))""",
    re.IGNORECASE,
)


def looks_secret(key: str, value: object) -> bool:
    """Whether a setting seems to hold a password or a key as it is, and not a reference to one."""
    if not isinstance(value, str) or len(value) < SHORTEST:
        return False
    is_named_so = re.search(f"{SECRET_WORD}$", key.lower()) and "${" not in value
    return bool(is_named_so or SECRET_TEXT.search(value))


def reference_to(name: str) -> str:
    return f"${{oc.env:{name}}}"


def secret_names() -> list[str]:
    return os.environ.get(NAMES, "").split()


def fingerprints(names: Iterable[str]) -> dict[str, str]:
    """Of those that are set, by `$NAME`: what tells runs with different values apart.

    It is short and slow to compute, so that it is of little use in guessing a value.
    """
    return {f"${name}": _hash(name, os.environ[name]) for name in names if name in os.environ}


@functools.cache
def _hash(name: str, value: str) -> str:
    return hashlib.pbkdf2_hmac("sha256", os.fsencode(value), os.fsencode(name), 100_000, 4).hex()


def concealed(text: str) -> str:
    """The text with a reference in the place of each of those variables' values."""
    names = {
        form: name
        for name in secret_names()
        if len(value := os.environ.get(name, "")) >= SHORTEST and not _is_above_us(value)
        for form in (value, repr(value)[1:-1], quote(value, safe="", errors="replace"))
    }
    if not names:
        return text
    forms = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    within_a_number = r"(?<=\d)\d"
    pattern = rf"\$\{{oc\.env:\w+\}}|(?!{within_a_number})({forms})(?!{within_a_number})"
    return re.sub(
        pattern, lambda found: reference_to(names[found[1]]) if found[1] else found[0], text
    )


def unconcealed(text: str) -> str:
    """The inverse of `concealed`, for the variables that are set."""
    return re.sub(r"\$\{oc\.env:(\w+)\}", lambda found: os.environ.get(found[1], found[0]), text)


def _is_above_us(value: str) -> bool:
    """Such as HOME. It is a part of the paths that we must print and store as they are."""
    try:
        return os.path.join(os.getcwd(), "").startswith(os.path.join(value, ""))
    except OSError:
        return False
