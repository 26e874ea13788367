import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.stem)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(compile("\n".join(examples(page)), str(page), "exec"), {"__name__": "example"})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text("utf-8"), flags=re.DOTALL)
    for link, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / link if link else page
        assert target.exists(), link
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]


def test_the_api_reference_matches_the_docstrings():
    built = runpy.run_path(str(ROOT / "docs" / "build_api.py"))["page"]()
    assert (ROOT / "docs" / "api.md").read_text("utf-8") == built, "run docs/build_api.py"


def test_the_reference_lists_every_joint_by_a_name_that_reaches_it():
    listed = re.findall(
        r"^`(pt\.joints\.[\w.]+)\(", (ROOT / "docs/api.md").read_text("utf-8"), re.M
    )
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
