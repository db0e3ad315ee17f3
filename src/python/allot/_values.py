"""How a function's value travels: as JSON or as bytes, and never as anything that could run.

Without an output folder, a commit is the value's JSON, or a zero byte and the value's bytes. With
one it is the receipt for a file. The receipt's remark has the kind of value that the file is and a
checksum, or the value itself if the function wrote the file.
"""

import base64
import json
import zlib
from typing import Any

BYTES = (bytes, bytearray, memoryview)
CONTAINERS = (dict, list, tuple)
BYTES_MARK = b"\0"
# A remark begins so if the value follows.
OWN_FILE = "value:"

ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"))


class UnfitValue(Exception):
    pass


def to_json(value: object) -> bytes:
    try:
        text = ENCODER.encode(value)
        check_keys(value)
    except (TypeError, ValueError, RecursionError) as error:
        raise UnfitValue(f"the function's value is neither JSON nor bytes: {error}") from None
    # A lone surrogate becomes its JSON escape.
    return text.encode(errors="backslashreplace")


def check_keys(value: object) -> None:
    """`json` would turn other keys into text, and two of them might then be one."""
    if isinstance(value, dict):
        for key in value:
            if not isinstance(key, str):
                raise TypeError(f"the key {key!r} is no str")
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            if isinstance(item, CONTAINERS):
                check_keys(item)


def to_commit(value: object) -> bytes:
    return BYTES_MARK + bytes(value) if isinstance(value, BYTES) else to_json(value)


def from_commit(commit: bytes) -> Any:
    return commit[1:] if commit.startswith(BYTES_MARK) else json.loads(commit)


def to_file(value: object) -> tuple[bytes, str]:
    """The file's bytes, and the remark."""
    if isinstance(value, BYTES):
        content, kind = bytes(value), "bytes"
    elif isinstance(value, str):
        try:
            content, kind = value.encode(), "text"
        except UnicodeEncodeError as error:
            raise UnfitValue(f"the function's text cannot be written: {error}") from None
    else:
        content, kind = (b"", "none") if value is None else (to_json(value) + b"\n", "json")
    return content, f"{kind}:{checksum(content)}"


def checksum(content: bytes) -> str:
    return f"{zlib.crc32(content):08x}"


def from_file(content: bytes, remark: str) -> Any:
    kind, _, expected = remark.partition(":")
    if checksum(content) != expected:
        raise UnfitValue("it has been changed since")
    if kind == "json":
        return json.loads(content)
    return content.decode() if kind == "text" else None if kind == "none" else content


def to_remark(value: object) -> str:
    return OWN_FILE + base64.b64encode(to_commit(value)).decode()


def from_remark(remark: str) -> Any:
    return from_commit(base64.b64decode(remark.removeprefix(OWN_FILE)))
