"""`max_fpr` and the margin reach every result that depends on them."""

from pathlib import Path

import numpy as np
import pandas as pd
from projects import Project
from pytest import approx
from sklearn.metrics import roc_auc_score

import rocwise

LABELS = np.arange(400) % 2


def make_scores(seed):
    return 1 / (1 + np.exp(0.5 - LABELS - np.random.default_rng(seed).normal(size=len(LABELS))))


def test_auc_only_keeps_max_fpr_and_specificity(tmp_path):
    scores, pages = make_scores(0), []
    for auc_only in (False, True):
        result = rocwise.evaluate(LABELS, scores, max_fpr=0.4, specificity=0.7, auc_only=auc_only)
        partial_auc = result.to_dict()["ovr"]["classes"]["1"]["pauc"]
        assert partial_auc == approx(roc_auc_score(LABELS, scores, max_fpr=0.4))
        result.report(tmp_path / "page.html")
        pages.append((tmp_path / "page.html").read_bytes())
    assert pages[0] == pages[1]


def test_experiments_use_max_fpr_and_margin(command, tmp_path):
    for seed, name in enumerate(("base", "new")):
        scores = make_scores(seed)
        table = pd.DataFrame({"label": LABELS, "0": 1 - scores, "1": scores})
        table.to_csv(f"{name}.csv", index=False)
    assert command("check", "new.parquet", "new.csv", "--accept").status == 0
    Path("params.yaml").write_text("roc: {max_fpr: 0.4}\ncheck: {margin: 0.02}\n")
    Path("data").mkdir()
    project = Project(tmp_path)
    project.run(
        "git init -q && dvc init -q && dvc config core.analytics false && "
        "dvc config core.check_update false && "
        "dvc stage add -q -n copy -o data/predictions.parquet "
        "'mkdir -p data && cp new.parquet data/predictions.parquet'"
    )
    project.commit()
    project.run("dvc exp run -q --temp --name trial")

    (experiment,) = command("compare", "base.csv", "--experiments", "--json").json["experiments"]
    expected_partial_auc = roc_auc_score(LABELS, make_scores(1), max_fpr=0.4)
    assert experiment["ovr"]["classes"]["1"]["pauc"]["new"] == approx(expected_partial_auc)
    expected = command("compare", "base.csv", "trial", "--json").json
    assert experiment["rows_to_settle"] == expected["rows_to_settle"] > 0
