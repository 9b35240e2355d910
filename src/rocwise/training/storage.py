"""The model directory: JSON, NumPy arrays, and skops for an estimator. Nothing is pickled."""

import zipfile
from pathlib import Path

import msgspec
import numpy as np
from msgspec import Struct, field
lazy import sklearn

from rocwise.core.arrays import Array
from rocwise.core.diagnostics import Diagnostic, create_note
from rocwise.core.errors import InputError, format_cause
from rocwise.io.migrations import migrate_notes
from rocwise.io.output import encode_json, replace_atomically
from rocwise.training.encoding import Encoding
from rocwise.training.model import Fit, LinearScorer, Model
from rocwise.training.schema import Feature
lazy from rocwise.training.estimators.adapters import EstimatorScorer
lazy from rocwise.training.estimators.persistence import read_sklearn_version

MODEL_FORMAT = 3
MANIFEST_NAME = "model.json"
_CORRUPTION_ERRORS = (
    ValueError,
    KeyError,
    EOFError,
    FileNotFoundError,
    zipfile.BadZipFile,
    msgspec.DecodeError,
)


class _ManifestHeader(Struct, frozen=True, kw_only=True):
    format: int = field(name="format")


class _Manifest(_ManifestHeader, frozen=True, kw_only=True):
    model_name: str = field(name="model")
    class_names: tuple[str, ...] = field(name="classes")
    label_column: str = field(name="label")
    id_column: str | None = field(name="id")
    fold_count: int = field(name="folds")
    notes: tuple[str | Diagnostic, ...] = field(name="notes")  # sentences in formats 1 and 2
    features: tuple[Feature, ...] = field(name="features")
    vocabularies: tuple[tuple[str, ...], ...] = field(name="vocabularies")
    run_count: int = field(name="runs", default=1)
    is_deterministic: bool = field(name="deterministic", default=False)
    sklearn_version: str | None = field(name="sklearn_version", default=None)
    """None for the built-in learner. rocwise 0.3.0 did not write it."""

    @property
    def fit_names(self) -> list[str]:
        """The file stem of the final fit, and then of each fold's."""
        return ["final", *(f"fold-{index + 1}" for index in range(self.fold_count))]


def save_model(model: Model, directory: Path) -> None:
    """Replace `directory` atomically with the files of `model`."""
    is_built_in = isinstance(model.final_fit.scorers[0], LinearScorer)
    manifest = _Manifest(
        format=MODEL_FORMAT,
        model_name=model.name,
        class_names=model.class_names,
        label_column=model.label_column,
        id_column=model.id_column,
        fold_count=len(model.fold_fits),
        notes=model.diagnostics,
        features=model.features,
        vocabularies=model.vocabularies,
        run_count=model.run_count,
        is_deterministic=model.is_deterministic,
        sklearn_version=None if is_built_in else sklearn.__version__,
    )
    with replace_atomically(directory) as temporary_directory:
        temporary_directory.mkdir()
        (temporary_directory / MANIFEST_NAME).write_bytes(encode_json(manifest))
        for name, fit in zip(manifest.fit_names, [model.final_fit, *model.fold_fits], strict=True):
            _save_fit(fit, temporary_directory / name, model.name)


def load_model(directory: Path, trusted_model_name: str) -> tuple[Model, tuple[Diagnostic, ...]]:
    """Return the model in `directory`, and a note if another scikit-learn version trained it.

    `trusted_model_name` is the user's train.model. Only it, and never the stored name, can
    authorise loading a third-party class.
    """
    if not (directory / MANIFEST_NAME).is_file():
        raise InputError(f"{directory} holds no model. Run `dvc repro` or `dvc pull` first.")
    try:
        manifest = _read_manifest(directory)
        final_fit, *fold_fits = (
            _load_fit(directory / name, manifest, trusted_model_name) for name in manifest.fit_names
        )
    except InputError:
        raise
    except _CORRUPTION_ERRORS as error:
        cause = format_cause(error)
        raise InputError(
            f"{directory} is damaged ({cause}). Run `dvc repro -f train_ova`."
        ) from error
    model = Model(
        name=manifest.model_name,
        class_names=manifest.class_names,
        features=manifest.features,
        vocabularies=manifest.vocabularies,
        label_column=manifest.label_column,
        id_column=manifest.id_column,
        final_fit=final_fit,
        fold_fits=tuple(fold_fits),
        diagnostics=migrate_notes(manifest.notes),
        is_deterministic=manifest.is_deterministic,
    )
    if not manifest.sklearn_version or manifest.sklearn_version == sklearn.__version__:
        return model, ()
    note = create_note(
        "sklearn_version_mismatch",
        directory=str(directory),
        stored_version=manifest.sklearn_version,
        installed_version=sklearn.__version__,
    )
    return model, (note,)


def _read_manifest(directory: Path) -> _Manifest:
    """Parse the manifest. If it omits `sklearn_version`, read that from the estimator's file."""
    content = (directory / MANIFEST_NAME).read_bytes()
    if msgspec.json.decode(content, type=_ManifestHeader).format > MODEL_FORMAT:
        raise InputError(f"{directory} was written by a newer rocwise. Upgrade to read it.")
    manifest = msgspec.json.decode(content, type=_Manifest)
    estimator_path = _get_estimator_path(directory / manifest.fit_names[0], 0)
    if manifest.sklearn_version or not estimator_path.exists():
        return manifest
    version = read_sklearn_version(estimator_path.read_bytes())
    return msgspec.structs.replace(manifest, sklearn_version=version)


def _save_fit(fit: Fit, stem: Path, model_name: str) -> None:
    arrays = fit.encoding.to_arrays()
    for run_index, scorer in enumerate(fit.scorers):
        if isinstance(scorer, LinearScorer):  # deterministic, so it is the only run
            arrays |= {"coef": scorer.coef, "intercept": scorer.intercept}
        else:
            assert isinstance(scorer, EstimatorScorer)
            _get_estimator_path(stem, run_index).write_bytes(scorer.to_bytes(model_name))
    np.savez(stem.with_suffix(".npz"), allow_pickle=False, **arrays)


def _load_fit(stem: Path, manifest: _Manifest, trusted_model_name: str) -> Fit:
    with stem.with_suffix(".npz").open("rb") as file, np.load(file, allow_pickle=False) as archive:
        arrays = dict(archive)
    if manifest.format == 1:
        arrays |= _create_format_1_defaults(manifest)
    encoding = Encoding.from_arrays(arrays)
    if "coef" in arrays:
        return Fit(encoding, (LinearScorer(arrays["coef"], arrays["intercept"]),))
    first_scorer, *other_scorers = (
        EstimatorScorer.from_file(
            _get_estimator_path(stem, run_index),
            len(manifest.class_names),
            trusted_model_name,
            manifest.sklearn_version,
        )
        for run_index in range(manifest.run_count)
    )
    return Fit(encoding, (first_scorer, *other_scorers))


def _get_estimator_path(stem: Path, run_index: int) -> Path:
    run_suffix = f"-run-{run_index + 1}" if run_index else ""
    return stem.with_name(f"{stem.name}{run_suffix}.skops")


def _create_format_1_defaults(manifest: _Manifest) -> dict[str, Array]:
    """Return the arrays that format 1 lacks: it has no text features and no feature ranges."""
    infinity = np.full(len(manifest.features) - len(manifest.vocabularies), np.inf)
    return {"low": -infinity, "high": infinity, "terms": np.zeros(0, int), "idf": np.zeros(0)}
