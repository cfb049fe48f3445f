"""Converts pydantic-ai's values to plain data for the hooks, and back."""

from collections.abc import Iterator, Sequence
from typing import Any

from pydantic_ai.messages import BinaryContent, TextContent, UserContent, is_multi_modal_content
from pydantic_core import to_jsonable_python

from hookfold.host.base.plainly import plainly
from hookfold.protocol.data import same

#: Files that were shown to the hooks, each with the map that stood for it.
Files = list[tuple[dict[str, Any], Any]]


def as_items(content: str | Sequence[UserContent] | None) -> list[UserContent]:
    return [content] if isinstance(content, str) else list(content or ())


def text_of(item: UserContent) -> str | None:
    """Return an item's text, or None if it is not text."""
    if isinstance(item, TextContent):
        return item.content
    return item if isinstance(item, str) else None


def _jsonable(value: object) -> Any:
    return to_jsonable_python(value, by_alias=True, bytes_mode="base64", fallback=repr)


def as_plain(value: Any, files: Files) -> Any:
    """Return the value as plain data. Each file in it is shown as a map, and is added to `files`."""
    return plainly(value, lambda other: _object_as_plain(other, files))


def _object_as_plain(value: Any, files: Files) -> Any:
    if isinstance(value, Iterator):
        return repr(value)  # reading it would use it up
    if isinstance(value, BinaryContent):
        shown = {"kind": "binary", "media_type": value.media_type, "identifier": value.identifier}
    else:
        shown = as_plain(_jsonable(value), files)
    if is_multi_modal_content(value):
        files.append((shown, value))
    return shown


def with_files(value: Any, files: Files) -> Any:
    """Return the value with each file put back wherever the map that stood for it survives."""
    if files and isinstance(value, list):
        return [with_files(item, files) for item in value]
    if files and isinstance(value, dict):
        for shown, file in files:
            if same(shown, value):
                return file
        return {key: with_files(item, files) for key, item in value.items()}
    return value
