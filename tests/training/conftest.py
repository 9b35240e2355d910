"""The four training stages, run in this process on a table that the test provides."""

import json
from itertools import permutations
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import roc_auc_score
from threadpoolctl import threadpool_limits

from rocwise.core import paths
from rocwise.core.config import Config, parse_config
from rocwise.core.diagnostics import Diagnostic
from rocwise.report.messages import format_diagnostic
lazy from rocwise.training.fit import train_model
lazy from rocwise.training.importance import inspect_features
lazy from rocwise.training.ingest import create_dataset
lazy from rocwise.training.predict import predict_held_out, predict_table
lazy from rocwise.training.split import split_dataset
lazy from rocwise.training.storage import load_model, save_model


class Project:
    root = Path(__file__).parents[2]
    stage_names = ("make_data", "split_labels", "train_ova", "predict")

    def run(self, table, last_stage="predict", **settings):
        """Run the stages up to `last_stage`, with `settings` as params.yaml.

        `table` is a data frame, CSV text, or a path relative to the repository's root.
        """
        if isinstance(table, pd.DataFrame):
            table = table.to_csv(index=False)
        if isinstance(table, str) and "\n" in table:
            Path("table.csv").write_text(table, encoding="utf-8")
            table = Path("table.csv").absolute()
        settings["data"] = {"path": str(self.root / table), **settings.get("data", {})}
        self.config = parse_config(settings, Config, "")
        stages = self._create_dataset, self._split_dataset, self._train, self._predict
        self.diagnostics = ()
        for run_stage in stages[: self.stage_names.index(last_stage) + 1]:
            self.diagnostics += run_stage()
        if last_stage == "predict":  # its file must hold the diagnostics of every stage
            notes = read_record(paths.PREDICTIONS)["notes"]
            self.diagnostics = msgspec.convert(notes, tuple[Diagnostic, ...])
        return self

    def _create_dataset(self):
        return create_dataset(paths.DATASET, self.config.data, self.config.split.time)

    def _split_dataset(self):
        return split_dataset(paths.DATASET, paths.LABELS, self.config.split)

    def _train(self):
        model = train_model(paths.DATASET, paths.LABELS, self.config.train, self.config.split.seed)
        save_model(model, paths.MODEL)
        return tuple(model.diagnostics)

    def _predict(self):
        stage_paths = paths.DATASET, paths.LABELS, paths.PREDICTIONS
        return predict_held_out(
            self.model, *stage_paths, self.config.predict, self.config.report.by
        )

    @property
    def dataset(self):
        return pd.read_parquet(paths.DATASET)

    @property
    def labels(self):
        return pd.read_parquet(paths.LABELS)

    @property
    def predictions(self):
        return pd.read_parquet(paths.PREDICTIONS)

    @property
    def model(self):
        return load_model(paths.MODEL, self.config.train.model)[0]

    @property
    def feature_kinds(self):
        features = read_record(paths.DATASET)["features"]
        return {feature["name"]: feature["kind"] for feature in features}

    @property
    def messages(self):
        return "\n".join(map(format_diagnostic, self.diagnostics))

    @property
    def provenance(self):
        return read_record(paths.PREDICTIONS)["provenance"]

    @property
    def scores(self):
        record = read_record(paths.PREDICTIONS)
        return self.predictions[[record["prefix"] + name for name in record["classes"]]].to_numpy()

    @property
    def macro_auc(self):
        """The macro one-vs-rest AUC over the classes that have test rows, by scikit-learn."""
        frame, class_names = self.predictions, read_record(paths.PREDICTIONS)["classes"]
        aucs = [
            roc_auc_score(frame.label == name, scores, sample_weight=frame.get("weight"))
            for name, scores in zip(class_names, self.scores.T, strict=True)
            if (frame.label == name).any()
        ]
        return np.mean(aucs)

    def score_table(self, table, output_name="scored.csv"):
        """Score `table`, a data frame or CSV text, and read the output file `output_name`."""
        text = table if isinstance(table, str) else table.to_csv(index=False)
        Path("new.csv").write_text(text, encoding="utf-8")
        self.scoring_diagnostics = predict_table(
            Path("new.csv"), Path(output_name), paths.MODEL, self.config
        )
        if output_name.endswith("parquet"):
            return pd.read_parquet(output_name)
        return pd.read_csv(output_name, sep="\t" if output_name.endswith("tsv") else ",")

    def inspect_features(self, pairs=None):
        """Compute the feature importances for `pairs` of class names (default: all)."""
        pairs = list(permutations(self.model.class_names, 2)) if pairs is None else pairs
        return inspect_features(paths.DATASET, paths.LABELS, paths.MODEL, pairs, self.config)


def read_record(path):
    return json.loads(pq.read_metadata(path).metadata[b"rocwise"])


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with threadpool_limits(1):  # small fits spend longer waiting for threads than working
        yield Project()


@pytest.fixture
def make_table():
    """Generate three overlapping classes with the features x1 and x2, and further `columns`."""

    def generate_table(row_count=240, seed=0, **columns):
        rng = np.random.default_rng(seed)
        class_indices = rng.permutation(row_count) % 3
        points = rng.normal(size=(row_count, 2)) + np.array([[0, 0], [2, 0], [0, 2]])[class_indices]
        frame = pd.DataFrame(points.round(6), columns=["x1", "x2"])
        return frame.assign(label=np.array(["birch", "cedar", "maple"])[class_indices], **columns)

    return generate_table
