"""`KEY=VALUE` on the command line."""

import tomllib
from typing import Any

from fl.errors import InputError


def _value(text: str) -> Any:
    try:
        parsed = tomllib.loads(f"value = {text}")
        if len(parsed) == 1:
            return parsed["value"]
    except tomllib.TOMLDecodeError:
        pass
    if text.startswith("[") and text.endswith("]") and "[" not in text[1:]:
        return [_value(word.strip()) for word in text[1:-1].split(",") if word.strip()]
    return text


def assignment(text: str, option: str) -> tuple[str, Any]:
    """The value is TOML, a bare word, or a list of bare words, as a shell leaves one."""
    key, equals, value = (part.strip() for part in text.partition("="))
    if not (key and equals and value):
        raise InputError(f"{option} {text}: write it as KEY=VALUE")
    return key, _value(value)
