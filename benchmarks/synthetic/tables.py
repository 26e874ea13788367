"""Real tables to imitate, each with a regression that its users might run."""

import pandas as pd
from sklearn import datasets

from benchmarks import harness
from benchmarks.mixed import tables as mixed

_MOST_ROWS = 3000

# The Imputer's defaults were chosen with these in view.
DEVELOPMENT = {
    "wine": "alcohol ~ proline + color_intensity + malic_acid + hue",
    "Boston": "medv ~ lstat + rm + ptratio + dis + nox + chas",
    "concrete": "compressive_strength ~ cement + blast_furnace_slag + fly_ash + water + age",
    "penguins": "body_mass_g ~ flipper_length_mm + sex + species",
    "CPS1985": "wage ~ education + experience + gender + union + region",
    "credit_data": "Amount ~ Price + Time + Income + Status + Records",
    "SaratogaHouses": "price ~ livingArea + landValue + bathrooms + age + centralAir",
    "NMES1988": "visits ~ hospital + health + chronic + gender + school + insurance",
}
# These were first scored once the defaults were fixed.
UNSEEN = {
    "diabetes": "target ~ bmi + bp + s5 + s3 + sex",
    "Carseats": "Sales ~ Price + CompPrice + Advertising + ShelveLoc + Age",
    "ncbirths": "weight ~ weeks + gained + gender + habit + whitemom",
    "HMDA": "lvrat ~ pirat + deny + afam + insurance + mhist",
}
FORMULAS = DEVELOPMENT | UNSEEN


def halves(name: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the rows to fit, and as many to judge against."""
    table = _load(name).sample(frac=1, random_state=0, ignore_index=True)
    half = len(table) // 2
    return table[:half], table[half : 2 * half]


def _load(name: str) -> pd.DataFrame:
    if name == "wine":
        return datasets.load_wine(as_frame=True).data
    if name == "diabetes":
        return datasets.load_diabetes(as_frame=True, scaled=False).frame
    if name in mixed.PACKAGES:
        return mixed.load(name, _MOST_ROWS)
    return harness.r_table({"Boston": "MASS", "concrete": "modeldata"}[name], name, _MOST_ROWS)
