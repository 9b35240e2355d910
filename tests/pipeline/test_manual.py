"""The manual's examples run, and print what the manual describes."""

import re
import shlex

import numpy as np
import pandas as pd
import pytest
from projects import ROOT, Project

pytestmark = pytest.mark.xdist_group("manual")


def read_code_blocks(page, language):
    text = (ROOT / page).read_text(encoding="utf-8")
    return "\n".join(re.findall(rf"^```{language}\n(.*?)^```", text, re.M | re.S))


@pytest.fixture(scope="module")
def walkthrough(tmp_path_factory):
    """The project directory and the standard output of the walkthrough's commands."""
    project = Project(tmp_path_factory.mktemp("walkthrough"))
    output = project.run(
        "bash -ec " + shlex.quote(read_code_blocks("docs/walkthrough.md", "sh"))
    ).stdout
    return project.directory / "digits", output


def test_walkthrough_output_matches_its_description(walkthrough):
    _, stdout = walkthrough
    patterns = [
        r"Macro AUC 0\.99[789]",
        r"^Cannot tell",
        r"train\.C +1\.0 +3",
        r"^3 of 4 models are tied for the best macro AUC",
        r"^ +tighter +train\.C=\S+ +4 .* worse$",
        r"^ +looser .* cannot tell$",
        r"^ +tighter .* worse$",
        r"^PASS",
        r"^FAIL: \d vs \d decreased",
        r"^stopped with status 1",
    ]
    assert re.search(r"[\s\S]*".join(patterns), stdout, re.M), stdout


def test_gate_names_the_pair_whose_scores_were_permuted(walkthrough, run_command):
    directory, _ = walkthrough
    baseline = directory / "baseline/predictions.parquet"
    rows = pd.read_parquet(baseline)
    is_in_pair, score_columns = rows.label.isin(["3", "8"]), list("0123456789")
    rows.loc[is_in_pair, score_columns] = np.random.default_rng(0).permutation(
        rows.loc[is_in_pair, score_columns]
    )
    rows.to_csv("permuted.csv", index=False)
    rows.sample(frac=1, random_state=0).to_csv("shuffled.csv", index=False)
    result = run_command("check", baseline, "permuted.csv")
    assert result.status == 1 and re.match("FAIL: (3 vs 8|8 vs 3) decreased", result.stdout)
    assert run_command("check", baseline, "shuffled.csv").stdout == result.stdout


def test_python_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(read_code_blocks("docs/python.md", "python"), {})
    assert (tmp_path / "digits.html").exists()


def test_source_refers_only_to_existing_pages():
    source = "".join(path.read_text("utf-8") for path in (ROOT / "src").rglob("*.py"))
    assert {*re.findall(r"docs/(\w+\.md)", source)} <= {p.name for p in (ROOT / "docs").iterdir()}


def test_relative_links_and_anchors_resolve():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / name if name else page
            assert target.exists(), (page.name, name)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
                slugs = [
                    re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings
                ]
                assert anchor in slugs, (page.name, name, anchor)
