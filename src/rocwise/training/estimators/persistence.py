"""Estimators in skops archives: writing them, and migrating and validating them on loading.

Loading constructs only types that were reviewed, or whose package the user named in train.model.
What a file declares is never a reason to trust it.
"""

import inspect
import io
import json
import sys
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np
import sklearn
import skops.io
from sklearn.base import BaseEstimator
from sklearn.ensemble import BaseEnsemble
from sklearn.ensemble._hist_gradient_boosting.predictor import TreePredictor
from sklearn.exceptions import InconsistentVersionWarning
from sklearn.tree import BaseDecisionTree
from sklearn.tree._tree import NODE_DTYPE, TREE_LEAF, Tree
from skops.io.exceptions import UnsupportedTypeException

from rocwise.core.arrays import Array, Ints
from rocwise.core.errors import InputError, escape_unprintable, format_cause, format_names
from rocwise.training.estimators.catalog import NAMED_MODELS, import_factory

REVIEWED_TYPES = frozenset(
    {
        "collections.OrderedDict",
        "collections.defaultdict",
        "numpy.dtype",
        "rocwise.LogisticRegression",
        "rocwise.OneVsAll",
        "sklearn.ensemble._hist_gradient_boosting.binning._BinMapper",
        "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor",
        "sklearn.tree._tree.Tree",
    }
)
"""Containers of numbers that skops does not trust. The trees' indices are checked on loading."""

_RELEASED_MODULES = (  # the paths under which formats 1 and 2 stored rocwise's own estimators
    "rocwise.estimators.logistic",
    "rocwise.estimators.one_vs_all",
    "rocwise.training.estimators.logistic",
    "rocwise.training.estimators.one_vs_all",
)
_SCHEMA_FILE_NAME = "schema.json"
_DUMP_ERRORS = UnsupportedTypeException, TypeError, ValueError, AttributeError, RecursionError

# Constants of sklearn/tree/_utils.pxd, which Python cannot import.
_SPLIT_LEAF, _SPLIT_NUMERIC = -1, 0
_NOT_CATEGORICAL = -1


def dump_estimators(estimators: list[Any], class_indices: Ints, model_name: str) -> bytes:
    """Serialise `estimators` and their `class_indices` as a skops archive.

    Raises:
        InputError: If it could not be loaded again with `model_name` as train.model.
    """
    problem = f"train.model: {model_name} cannot be stored without pickle"
    hint = "Choose another model, or train it yourself and evaluate its predictions file."
    try:
        data: bytes = skops.io.dumps({"estimators": estimators, "present": class_indices})
        trusted_types, untrusted_types = _partition_types(data, model_name)
        if not untrusted_types:
            skops.io.loads(data, trusted=trusted_types)
    except _DUMP_ERRORS as error:
        raise InputError(f"{problem} ({format_cause(error)}). {hint}") from error
    if untrusted_types:
        raise InputError(f"{problem}, as it holds {format_names(untrusted_types)}. {hint}")
    return data


def load_estimators(
    path: Path, model_name: str, stored_version: str | None = None
) -> tuple[list[Any], Ints]:
    """Return the estimators in the archive at `path`, and their class indices.

    Args:
        path: A file with the result of `dump_estimators`, from this or an earlier release.
        model_name: The user's train.model. The classes of its package are trusted.
        stored_version: The scikit-learn version that wrote the file, if not the installed one.
    """
    data = _migrate_module_paths(path.read_bytes())
    if stored_version is None or stored_version == sklearn.__version__:
        return _deserialize_estimators(data, path, model_name)
    try:
        major, minor, *_ = stored_version.split(".")
        needs_migration = (int(major), int(minor)) < (1, 10)
        with warnings.catch_warnings(action="ignore", category=InconsistentVersionWarning):
            data = _migrate_trees(data) if needs_migration else data
            estimators, class_indices = _deserialize_estimators(data, path, model_name)
        if needs_migration:
            _add_missing_attributes(estimators)
        for estimator in estimators:
            _try_prediction(estimator)
    except Exception as error:  # scikit-learn guarantees nothing about another version's objects
        version, cause = escape_unprintable(stored_version), format_cause(error)
        raise InputError(
            f"{path} was written by scikit-learn {version}, and the installed scikit-learn "
            f"{sklearn.__version__} cannot load it ({cause}). Train it again "
            f"with `dvc repro -f train_ova`, or install scikit-learn=={version}."
        ) from error
    return estimators, class_indices


def read_sklearn_version(data: bytes) -> str | None:
    """Return the scikit-learn version in the skops archive `data`, or None if it has none."""
    for node in _iter_schema_nodes(json.loads(_read_schema(data))):
        if "_sklearn_version" in node:
            return str(json.loads(node["_sklearn_version"]["content"]))
    return None


def _deserialize_estimators(data: bytes, path: Path, model_name: str) -> tuple[list[Any], Ints]:
    trusted_types, untrusted_types = _partition_types(data, model_name)
    if untrusted_types:
        raise InputError(
            f"{path} holds {format_names(untrusted_types)}, which train.model ({model_name}) gives "
            "no reason to trust. Set train.model to what the model was trained with, or train it "
            "again."
        )
    state = skops.io.loads(data, trusted=trusted_types)
    trees = _iter_trees(state["estimators"], 0, False, set())
    if not all(_is_valid_tree(tree, feature_count) for tree, feature_count in trees):
        raise InputError(
            f"{path} is corrupt: a tree has a node index or a feature index that is out of range. "
            "Train the model again."
        )
    return state["estimators"], state["present"]


def _try_prediction(estimator: Any) -> None:
    """Score one row, which raises if `estimator` lacks an attribute that prediction needs."""
    if feature_count := getattr(estimator, "n_features_in_", 0):
        predict = getattr(estimator, "predict_proba", None) or estimator.decision_function
        with suppress(ValueError):  # this row may be invalid: it may have no neighbours
            predict(np.zeros((1, feature_count)))


# Validation


def _partition_types(data: bytes, model_name: str) -> tuple[list[str], list[str]]:
    """Split the types in `data` that skops does not trust into trusted and untrusted ones."""
    packages = ["sklearn._loss"]
    if model_name not in NAMED_MODELS:
        packages.append(import_factory(model_name).__module__.partition(".")[0])
    type_names = skops.io.get_untrusted_types(data=data)
    trusted_types = [
        name
        for name in type_names
        if name in REVIEWED_TYPES or any(_is_defined_in(package, name) for package in packages)
    ]
    return trusted_types, [name for name in type_names if name not in trusted_types]


def _is_defined_in(package: str, type_name: str) -> bool:
    """Return whether `package` defines, not just imports, the class `type_name`.

    It imports nothing.
    """
    module_name, _, attribute = type_name.rpartition(".")
    value = vars(sys.modules[module_name]).get(attribute) if module_name in sys.modules else None
    return isinstance(value, type) and f"{value.__module__}.".startswith(f"{package}.")


def _iter_trees(
    value: Any, feature_count: int, is_in_ensemble: bool, ancestor_ids: set[int]
) -> Iterator[tuple[Any, int]]:
    """Yield each tree nested in `value`, with the feature count that its input is checked for."""
    if isinstance(value, Tree | TreePredictor):
        yield value, feature_count
    elif id(value) not in ancestor_ids:
        if input_count := getattr(value, "n_features_in_", None):
            # An ensemble may skip the input checks of its members.
            feature_count = min(input_count, feature_count) if is_in_ensemble else input_count
            is_in_ensemble = isinstance(value, BaseEnsemble)
        for child in _get_children(value):
            yield from _iter_trees(child, feature_count, is_in_ensemble, ancestor_ids | {id(value)})


def _is_valid_tree(tree: Any, feature_count: int) -> bool:
    """Return whether each split has a valid feature and later nodes as children, so no cycle.

    scikit-learn does not check these indices, and an invalid one crashes the process.
    """
    if isinstance(tree, Tree):
        if tree.node_count != tree.capacity:  # the arrays would be read past their end
            return False
        left, right, features = tree.children_left, tree.children_right, tree.feature
        split_indices = np.flatnonzero(left != TREE_LEAF)
    else:
        nodes = tree.nodes
        bitset_indices = nodes["bitset_idx"][nodes["is_categorical"] != 0]
        if (bitset_indices >= len(tree.raw_left_cat_bitsets)).any():
            return False
        left, right, features = nodes["left"], nodes["right"], nodes["feature_idx"]
        split_indices = np.flatnonzero(nodes["is_leaf"] == 0)
    children = np.array([left[split_indices], right[split_indices]])
    is_valid_child = (split_indices < children) & (children < len(left))
    is_valid_feature = (features[split_indices] >= 0) & (features[split_indices] < feature_count)
    return bool(len(left) and is_valid_child.all() and is_valid_feature.all())


def _get_children(value: Any) -> list[Any]:
    """Return the items of a container, or the attribute values of any other `value`."""
    if isinstance(value, np.ndarray):
        return list(value.flat) if value.dtype == object else []
    if isinstance(value, list | tuple | set):
        return list(value)
    if isinstance(value, dict):
        return list(value.values())
    return [] if isinstance(value, type) else list(getattr(value, "__dict__", {}).values())


# Migrations


def _migrate_module_paths(data: bytes) -> bytes:
    """Return the archive `data` with rocwise's own estimators named by their public path."""
    schema_json = _read_schema(data)
    if not any(module.encode() in schema_json for module in _RELEASED_MODULES):
        return data
    schema = json.loads(schema_json)
    for node in _iter_schema_nodes(schema):
        if node.get("__module__") in _RELEASED_MODULES:
            node["__module__"] = "rocwise"
    return _create_archive(_read_members(data), schema)


def _migrate_trees(data: bytes) -> bytes:
    """Return the archive `data` with the constructor argument and node fields of 1.10's trees.

    scikit-learn 1.10 added categorical splits. An older tree is the special case in which every
    feature is numeric, so its predictions do not change. This must precede loading, because
    `Tree` rejects the old arguments.
    """
    members = _read_members(data)
    schema = json.loads(members[_SCHEMA_FILE_NAME])
    trees = [node for node in _iter_schema_nodes(schema) if node.get("__loader__") == "TreeNode"]
    for tree in trees:
        arguments = tree["__reduce__"]["args"]["content"]
        feature_count = int(arguments[0]["content"])
        categories_file = f"n_categories-{feature_count}.npy"
        members[categories_file] = _dump_array(np.full(feature_count, _NOT_CATEGORICAL, np.intp))
        # skops shares the objects of equal __id__. Its own ids are addresses, so never negative.
        arguments.append(arguments[1] | {"file": categories_file, "__id__": -feature_count})
        nodes_file = tree["content"]["content"]["nodes"]["file"]
        old_nodes = np.load(io.BytesIO(members[nodes_file]), allow_pickle=False)
        members[nodes_file] = _dump_array(_migrate_nodes(old_nodes))
    return _create_archive(members, schema)


def _migrate_nodes(old_nodes: Array) -> Array:
    nodes = np.zeros(len(old_nodes), NODE_DTYPE)
    for name in old_nodes.dtype.names or ():
        nodes[name] = old_nodes[name]
    is_leaf = nodes["left_child"] == TREE_LEAF
    nodes["split_kind"] = np.where(is_leaf, _SPLIT_LEAF, _SPLIT_NUMERIC)
    return nodes


def _add_missing_attributes(estimators: list[Any]) -> None:
    """Give `estimators`, and those nested in them, the defaults of attributes added since."""
    pending, visited_ids = list(estimators), set()
    while pending:
        if id(value := pending.pop()) in visited_ids:
            continue
        visited_ids.add(id(value))
        pending += _get_children(value)
        if isinstance(value, BaseEstimator) and type(value).__module__.startswith("sklearn."):
            for name, parameter in inspect.signature(type(value)).parameters.items():
                if parameter.default is not parameter.empty:
                    vars(value).setdefault(name, parameter.default)
        if isinstance(value, BaseDecisionTree):
            vars(value).setdefault("is_categorical_", None)


def _read_schema(data: bytes) -> bytes:
    with ZipFile(io.BytesIO(data)) as archive:
        return archive.read(_SCHEMA_FILE_NAME)


def _read_members(data: bytes) -> dict[str, bytes]:
    with ZipFile(io.BytesIO(data)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def _create_archive(members: dict[str, bytes], schema: Any) -> bytes:
    buffer = io.BytesIO()
    with ZipFile(buffer, "w") as archive:
        for name, content in (members | {_SCHEMA_FILE_NAME: json.dumps(schema).encode()}).items():
            archive.writestr(name, content)
    return buffer.getvalue()


def _dump_array(array: Array) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, array, allow_pickle=False)
    return buffer.getvalue()


def _iter_schema_nodes(node: Any) -> Iterator[dict[str, Any]]:
    """Yield every JSON object in `node`, parents first."""
    if isinstance(node, dict):
        yield node
        node = list(node.values())
    if isinstance(node, list):
        for child in node:
            yield from _iter_schema_nodes(child)
