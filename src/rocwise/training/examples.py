"""YAML recipes for example data. A recipe's fields are the keys of its file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
import pyarrow as pa
from msgspec import Meta, Struct
lazy from sklearn.datasets import load_digits, load_wine, make_classification
lazy from sklearn.preprocessing import StandardScaler

from rocwise.core.arrays import Floats, Ints
from rocwise.core.config import PositiveFloat, Seed, parse_config, read_yaml
from rocwise.core.errors import InputError, quote_value, suggest_name
from rocwise.core.limits import check_memory
from rocwise.core.schema import ReadOptions
from rocwise.io.arrow import from_numpy, from_text
from rocwise.io.table import MemoryTable, Table

type PositiveInt = Annotated[int, Meta(ge=1)]


class ExampleData(NamedTuple):
    feature_names: Sequence[str]
    values: Floats  # rows × features
    class_names: Sequence[str]
    class_indices: Ints

    @classmethod
    def from_bunch(cls, bunch: Any) -> ExampleData:
        """Convert `bunch`, one of scikit-learn's bundled data sets."""
        class_names = [*map(str, bunch.target_names)]
        return cls(list(bunch.feature_names), bunch.data, class_names, bunch.target)


class CloudsRecipe(Struct, frozen=True):
    """An isotropic Gaussian in the plane for each class."""

    classes: tuple[str, ...]
    x: list[float]
    y: list[float]
    deviation: PositiveFloat
    rows_per_class: PositiveInt
    seed: Seed = 0

    def generate_data(self) -> ExampleData:
        if not len(self.classes) == len(self.x) == len(self.y):
            raise InputError("x and y must each have one number for each of the classes.")
        _check_example_memory(len(self.classes) * self.rows_per_class, 2)
        # The classes are interleaved, so that more rows change neither earlier rows nor their ids.
        class_indices = np.tile(np.arange(len(self.classes)), self.rows_per_class)
        means = np.column_stack([self.x, self.y])[class_indices]
        points = np.random.default_rng(self.seed).normal(means, self.deviation)
        return ExampleData(["x", "y"], points, self.classes, class_indices)


class ClassificationRecipe(Struct, frozen=True):
    """scikit-learn's `make_classification`, standardized."""

    rows: PositiveInt
    classes: Annotated[int, Meta(ge=2)]
    features: PositiveInt
    informative: PositiveInt
    redundant: Annotated[int, Meta(ge=0)] = 0
    clusters_per_class: PositiveInt = 1
    separation: PositiveFloat = 1.0
    seed: Seed = 0

    def generate_data(self) -> ExampleData:
        _check_example_memory(self.rows, self.features)
        values, class_indices = make_classification(
            n_samples=self.rows,
            n_classes=self.classes,
            n_features=self.features,
            n_informative=self.informative,
            n_redundant=self.redundant,
            n_clusters_per_class=self.clusters_per_class,
            class_sep=self.separation,
            random_state=self.seed,
        )
        feature_names = [f"x{index + 1}" for index in range(self.features)]
        class_names = [str(index) for index in range(self.classes)]
        values = StandardScaler().fit_transform(values)
        return ExampleData(feature_names, values, class_names, class_indices)


class DigitsRecipe(Struct, frozen=True):
    def generate_data(self) -> ExampleData:
        return ExampleData.from_bunch(load_digits())


class WineRecipe(Struct, frozen=True):
    def generate_data(self) -> ExampleData:
        return ExampleData.from_bunch(load_wine())


RECIPE_TYPES: dict[str, type[CloudsRecipe | ClassificationRecipe | DigitsRecipe | WineRecipe]] = {
    "clouds": CloudsRecipe,
    "classification": ClassificationRecipe,
    "digits": DigitsRecipe,
    "wine": WineRecipe,
}


def create_example_table(path: Path, options: ReadOptions) -> Table:
    """Generate the data of the recipe at `path`, as a table with the read `options`."""
    settings = read_yaml(path)
    kind = settings.pop("kind", None) if isinstance(settings, dict) else None
    if str(kind) not in RECIPE_TYPES:
        cause = "the recipe has no kind" if kind is None else f"unknown kind {quote_value(kind)}"
        raise InputError(f"{path}: {cause}. {suggest_name(str(kind), RECIPE_TYPES)}")
    recipe = parse_config(settings, RECIPE_TYPES[str(kind)], f"{path}: ")
    try:
        feature_names, values, class_names, class_indices = recipe.generate_data()
        labels = from_text(class_names).take(from_numpy(class_indices))
        arrow_table = pa.table([*map(from_numpy, values.T), labels], [*feature_names, "label"])
        return MemoryTable(str(path), arrow_table, options)
    except ValueError as error:
        raise InputError(f"{path}: {error}") from error


def _check_example_memory(row_count: int, feature_count: int) -> None:
    check_memory(32 * row_count * (feature_count + 1), "This example", "Request fewer rows.")
