"""Classifies and sanitizes the file names that clients send."""

from pathlib import PurePosixPath

_MAX_NAME_LENGTH = 1000
_SYSTEM_FILES = ("thumbs.db", "desktop.ini", "__macosx", "icon\r")


def is_system_file(name: str) -> bool:
    """Whether `name` is a metadata file that an operating system or a phone creates."""
    return name.startswith(".") or name.lower() in _SYSTEM_FILES or name.lower().endswith(".aae")


def has_system_component(path: str) -> bool:
    return any(is_system_file(part) for part in PurePosixPath(path.replace("\\", "/")).parts if part != "..")


def sanitize_name(name: object) -> str:
    """Return `name` as text that is valid in JSON and PostgreSQL, even if its bytes are not UTF-8."""
    return str(name).encode(errors="replace").decode().replace("\0", " ")[-_MAX_NAME_LENGTH:]
