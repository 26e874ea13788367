"""The filled table, by the steps of `ppca-tfp impute`."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ppca_tfp.app.commands.mixed import joined
from ppca_tfp.app.commands.models import build_model, fit_model
from ppca_tfp.app.explorer.catalogue import Catalogue
from ppca_tfp.data import frames
from ppca_tfp.data.codes import at_codes, find_codes
from ppca_tfp.io.choices import matching


def filled(catalogue: Catalogue, ticked: Sequence[str]) -> pd.DataFrame:
    """Return the table, with the Imputer's fills in the ticked columns and in its categories."""
    whole, qualifiers = catalogue.table, catalogue.qualifiers
    numbers = pd.DataFrame(frames.as_array(whole[list(ticked)]), columns=list(ticked))
    levels = catalogue.categories.drop(columns=list(ticked), errors="ignore")
    names = whole.columns[whole.columns.isin([*numbers, *levels])].tolist()
    data = joined(qualifiers.modelled(numbers), levels, names)
    model = build_model("Imputer", {"categorical": list(levels) or None}, seed=0)
    answer = fit_model(model, data).impute(data)

    amounts = matching(list(whole), catalogue.options.numeric if catalogue.options else ())
    codes = find_codes(numbers.to_numpy(), numbers.columns)
    codes = {name: own for name, own in codes.items() if name not in amounts}
    fills = qualifiers.restored(answer[numbers.columns].astype(np.float64))
    fills = numbers.fillna(at_codes(fills, qualifiers.free_gaps(numbers), codes))
    changed = {name: fills[name] for name in numbers.columns[numbers.isna().any()]}
    for name in levels.columns[levels.isna().any()]:
        written = pd.Series(whole[name].to_numpy(object))
        changed[name] = written.mask(
            levels[name].isna(), answer[name].astype(object)
        ).infer_objects()
    new = pd.DataFrame(changed, numbers.index).set_axis(whole.index)
    return pd.concat([whole.drop(columns=new.columns), new], axis=1)[whole.columns]
