"""Write api.md from the docstrings: `python docs/build_api.py`."""

import inspect
import re
from pathlib import Path
from typing import Any

import ppca_tfp as pt
from ppca_tfp.base.registry import SAVED_MODELS
from ppca_tfp.joints.units import UNIT_SCALE


def call(name: str, function: Any) -> str:
    """Return a signature without its annotations or `self`."""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name not in ("self", "cls")
    ]
    return f"`{name}{inspect.Signature(parameters)}`"


def prose(thing: Any) -> str:
    """Turn a docstring's sections into lists."""
    text = re.sub(r"^(\w[\w ]*)\n-{3,}$", r"**\1**\n", inspect.getdoc(thing) or "", flags=re.M)
    return re.sub(r"^([\w, ]+) : ", r"- `\1`: ", text, flags=re.M)


def methods(model: type) -> dict[str, Any]:
    """Return the public methods that the library itself defines."""
    found = {name: getattr(model, name) for name in dir(model) if not name.startswith("_")}
    return {
        name: inspect.unwrap(getattr(method, "__func__", method))
        for name, method in found.items()
        if callable(method) and method.__module__.startswith("ppca_tfp")
    }


def joints(module: Any) -> dict[str, Any]:
    """Return a module's joints: its functions whose arguments begin `n_rows, n_columns`."""
    return {
        name: function
        for name, function in vars(module).items()
        if inspect.isfunction(function)
        and function.__module__ == module.__name__
        and list(inspect.signature(function).parameters)[:2] == ["n_rows", "n_columns"]
    }


def joint_section() -> list[str]:
    """Return each module's model, and then its joints."""
    parts = [
        "## Joints",
        "Each returns a `JointDistributionCoroutineAutoBatched`; see "
        "[the built-in joints](tfp.md#the-built-in-joints).",
    ]
    for home in dir(pt.joints):
        module = getattr(pt.joints, home)
        if found := joints(module):
            title, equations, *notes = prose(module).split("\n\n")
            parts += [f"### joints.{home}", title, f"```text\n{equations}\n```", *notes]
        for name, joint in found.items():
            signature = call(f"pt.joints.{home}.{name}", joint)
            parts.append(f"{signature.replace(repr(UNIT_SCALE), 'Units()')}\\\n{prose(joint)}")
    return parts


def page() -> str:
    """Return the reference: each method once, under the first model that has it."""
    parts = ["# API reference", "Built from the docstrings by `python docs/build_api.py`."]
    homes: dict[Any, str] = {}
    for name in SAVED_MODELS:
        model = getattr(pt, name)
        parts += [f"## {name}", call(name, model), prose(model)]
        shared: dict[str, list[str]] = {}
        for method_name, method in methods(model).items():
            if homes.setdefault(method, name) == name:
                parts.append(f"{call(method_name, method)}\\\n{prose(method)}")
            else:
                shared.setdefault(homes[method], []).append(f"`{method_name}`")
        parts += [f"As for [{h}](#{h.lower()}): {', '.join(names)}." for h, names in shared.items()]
    for title, module in ("Functions", pt), ("Plots", pt.plots):
        parts.append(f"## {title}")
        for name in module.__all__:
            if name not in SAVED_MODELS:
                function = getattr(module, name)
                parts += [f"### {name}", call(name, function), prose(function)]
    return "\n\n".join(parts + joint_section()) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(page(), "utf-8")
