import re
import subprocess
import sys
from pathlib import Path

import pytest

import ppca_tfp as pt

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
REFERENCE = sorted((ROOT / "docs/api").glob("*.md"))


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.stem)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(compile("\n".join(examples(page)), str(page), "exec"), {"__name__": "example"})


@pytest.mark.parametrize(
    "page", [*PAGES, ROOT / "CHANGELOG.md", *REFERENCE], ids=lambda page: page.stem
)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text("utf-8"), flags=re.DOTALL)
    for link, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / link if link else page
        assert target.exists(), link
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]


def test_the_site_lists_every_page_and_notebook():
    listed = re.findall(r" (\S+\.(?:md|ipynb))$", (ROOT / "mkdocs.yml").read_text("utf-8"), re.M)
    found = [*PAGES, ROOT / "CHANGELOG.md", *REFERENCE, *ROOT.glob("notebooks/*.ipynb")]
    assert sorted(ROOT / name for name in listed) == sorted(found)


def test_the_reference_lists_every_public_name():
    text = "".join(page.read_text("utf-8") for page in REFERENCE)
    listed = re.findall(r"^::: ppca_tfp\.(?!joints)(\S+)", text, re.M)
    assert sorted(listed) == sorted([*pt.__all__, *(f"plots.{name}" for name in pt.plots.__all__)])


def test_the_reference_lists_every_joint_by_a_name_that_reaches_it():
    page = (ROOT / "docs/api/joints.md").read_text("utf-8")
    listed = [
        f"pt.joints.{module}.{name}"
        for module, names in re.findall(r"::: ppca_tfp\.joints\.(\w+)[^[]*\[(.*)\]", page)
        for name in names.split(", ")
    ]
    defined = [
        f"pt.joints.{path.stem}.{name}"
        for path in (ROOT / "ppca_tfp/joints").glob("*.py")
        for name in re.findall(
            r"^def (\w+)\(\s*n_rows: int,\s*n_col", path.read_text("utf-8"), re.M
        )
    ]
    assert "pt.joints.gtm.gtm" in listed
    assert sorted(listed) == sorted(defined)
    # In a new process, since an earlier import would have set the attribute.
    script = f"import ppca_tfp as pt; assert all(map(callable, [{', '.join(listed)}]))"
    subprocess.run([sys.executable, "-c", script], check=True, cwd=ROOT)
