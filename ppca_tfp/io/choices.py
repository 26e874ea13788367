"""The options that name columns: by pattern, and with a value for each."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

from ppca_tfp.data.frames import listing

_ASSIGNMENT = re.compile(r"([^=]+)=(.*?)(?:,(?=[^,=]+=)|$)")


def matching(names: list[str], patterns: Sequence[str]) -> set[str]:
    """Return the columns that any of the patterns name."""
    known = set(names)
    return {
        name for p in map(str, patterns) for name in ([p] if p in known else in_order(names, p))
    }


def in_order(names: list[str], patterns: str) -> list[str]:
    """Return the columns that a pattern names. It may list several, between commas."""
    found = []
    for pattern in [patterns] if patterns in names else map(str.strip, patterns.split(",")):
        matches = [pattern] if pattern in names else [n for n in names if fnmatchcase(n, pattern)]
        if not matches:
            raise ValueError(f"There is no column {pattern!r}, only {listing(names)}.")
        found += matches
    return found


def assignments(names: list[str], entries: Sequence[str | float]) -> dict[str, str]:
    """Read entries VALUE, NAMES=VALUE or a=1,b=2. Give each column the last value that applies."""
    found: dict[str, str] = {}
    known = set(names)
    for entry in map(str, entries):
        name, _, value = entry.rpartition("=")
        if name in known:
            found[name] = value.strip()
            continue
        for patterns, value in _ASSIGNMENT.findall(entry) or [("*", entry)]:
            found |= dict.fromkeys(sorted(matching(names, [patterns])), value.strip())
    return found


def error_columns(names: list[str], entries: Sequence[str]) -> dict[str, str]:
    """Return the name of the column of errors, for each column that has one."""
    if not entries:
        return {}
    known = set(names)
    for pattern in (entry for entry in map(str, entries) if "=" not in entry and entry != "none"):
        if "{}" not in pattern or known.isdisjoint(pattern.replace("{}", name) for name in names):
            raise ValueError(
                f"--errors {pattern!r} fits no pair among {listing(names)}. Write {{}} for the "
                "measurement's name, as in '{}_err', or name a pair, as in u=u_err."
            )
    found: dict[str, str] = {}
    for entry in map(str, entries):
        for name, pattern in assignments(names, [entry]).items():
            if pattern == "none":
                found.pop(name, None)
            elif (error := pattern.replace("{}", name)) in known or "=" in entry:
                found[name] = error
    taken = set(found.values())
    for name, error in found.items():
        if error == name or (error not in known and name not in taken):
            raise ValueError(
                f"There is no {'other ' * (error == name)}column {error!r} for the errors of "
                f"{name!r}. To take the values as exact, add --errors none."
            )
    return {name: error for name, error in found.items() if name not in taken}
