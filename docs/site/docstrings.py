"""Read the docstrings' `name : description` entries, which numpydoc would take for types."""

import re
from typing import Any

from griffe import Extension, Object


class SectionsAsLists(Extension):
    """Turn each section of a docstring into a Markdown list under a bold title."""

    def on_instance(self, *, obj: Object, **_: Any) -> None:
        """Rewrite one object's docstring."""
        if obj.docstring:
            text = re.sub(r"^(\w[\w ]*)\n-{3,}$", r"**\1**\n", obj.docstring.value, flags=re.M)
            obj.docstring.value = re.sub(r"^([\w, ]+) : ", r"- `\1`: ", text, flags=re.M)
