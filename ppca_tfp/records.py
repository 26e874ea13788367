"""The named tuples and dataclasses that a model file may hold, each under a tag.

A file names a record's tag and fields, never its class or module. So a class may be moved or
renamed, and its fields reordered, but a tag or a field's name is part of the format.
"""

from collections.abc import Callable
from typing import TypeVar

Class = TypeVar("Class", bound=type)

#: The classes by tag. Importing a model's module must bring in every record that it saves.
RECORDS: dict[str, type] = {}


def record(tag: str) -> Callable[[Class], Class]:
    """Let a class be saved under `tag`, as the arguments of its constructor."""

    def register(cls: Class) -> Class:
        if repr(RECORDS.get(tag, cls)) != repr(cls):
            raise ValueError(f"The tag {tag!r} already belongs to {RECORDS[tag]}.")
        RECORDS[tag] = cls
        return cls

    return register
