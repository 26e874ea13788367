"""TFP distributions in a form that survives `clone`, `copy.deepcopy` and `pickle`.

One that is built on others, such as a mixture or a multivariate normal, has a `__new__` that needs
its arguments, which those calls do not give.
"""

import io
import pickle
from typing import Any


class Copyable(dict[str, Any]):
    """Distributions by name. They never change, so a copy shares them."""

    def __deepcopy__(self, memo: Any) -> dict[str, Any]:
        return dict(self)

    def __reduce__(self) -> tuple[Any, ...]:
        buffer = io.BytesIO()
        _BarePickler(buffer).dump(dict(self))
        return pickle.loads, (buffer.getvalue(),)


class _BarePickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        from ppca_tfp.inference.tensorflow import tfb, tfd

        if isinstance(value, tfd.Distribution | tfb.Bijector):
            return object.__new__, (type(value),), vars(value)
        return NotImplemented
