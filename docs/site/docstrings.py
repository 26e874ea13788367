"""Read the docstrings' `name : description` entries, which numpydoc would take for types."""

import re
from typing import Any

from griffe import Extension, Object


class SectionsAsLists(Extension):
    """Turn each section of a docstring into a Markdown list under a bold title."""

    def on_instance(self, *, obj: Object, **_: Any) -> None:
        """Rewrite one object's docstring."""
        if not obj.docstring:
            return
        text = obj.docstring.value
        if obj.is_module:
            # A joint's module gives its model as a paragraph of aligned equations.
            text = re.sub(r"(?<=\n\n)(.+ ~ .+(\n.+)*)", r"```text\n\1\n```", text, count=1)
        text = re.sub(r"^(\w[\w ]*)\n-{3,}$", r"**\1**\n", text, flags=re.M)
        obj.docstring.value = re.sub(r"^([\w, ]+) : ", r"- `\1`: ", text, flags=re.M)
