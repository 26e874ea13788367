"""Where other libraries' frames become pandas, so that the code within knows only pandas."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial, wraps
from typing import Any, TypeVar, cast

from sklearn import get_config

from ppca_tfp.data.foreign import Form, to_pandas
from ppca_tfp.data.measured import Measured

Function = TypeVar("Function", bound=Callable[..., Any])


def any_frame(function: Function) -> Function:
    """Let a function of pandas frames take any frames, and answer in the first one's library."""

    @wraps(function)
    def converting(*arguments: Any, **options: Any) -> Any:
        answer, form = _call(function, arguments, options)
        return form.given_to(answer) if form else answer

    return cast(Function, converting)


def any_frame_method(name: str, method: Callable[..., Any]) -> Callable[..., Any]:
    """Do the same for a model, whose `sample` follows the frame that it was fitted to."""

    @wraps(method)
    def converting(self: Any, *arguments: Any, **options: Any) -> Any:
        answer, form = _call(partial(method, self), arguments, options)
        if "fit" in name.split("_"):
            vars(self).pop("_fitted_form", None)
            if form:
                self._fitted_form = form
        elif name == "sample":
            form = form or vars(self).get("_fitted_form")
        if form is None or (name in ("transform", "fit_transform") and _has_set_output(self)):
            return answer
        return form.given_to(answer)

    return converting


def _call(
    function: Callable[..., Any], arguments: tuple[Any, ...], options: dict[str, Any]
) -> tuple[Any, Form | None]:
    forms = []

    def converted(value: Any) -> Any:
        if isinstance(value, Measured) and value.form:
            rows = value.table.reset_index(drop=True)
            value, form = replace(value, table=rows, form=None), value.form
        else:
            value, form = to_pandas(value)
        forms.append(form)
        return value

    answer = function(*map(converted, arguments), **{k: converted(v) for k, v in options.items()})
    return answer, next(filter(None, forms), None)


def _has_set_output(model: Any) -> bool:
    chosen = getattr(model, "_sklearn_output_config", {})
    return chosen.get("transform", get_config()["transform_output"]) != "default"
