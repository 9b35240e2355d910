"""params.yaml, parsed and validated. docs/pipeline.md links to each key.

The field names are the file's keys, so they never change.
"""

import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, get_origin

import msgspec
from msgspec import Meta, Struct, field
from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import YAMLError

from rocwise.core import paths
from rocwise.core.errors import InputError, escape_unprintable, quote_value, suggest_name
from rocwise.core.limits import MAX_RUN_COUNT
from rocwise.core.schema import ReadOptions

type PositiveFloat = Annotated[float, Meta(gt=0)]
type OpenFraction = Annotated[float, Meta(gt=0, lt=1)]
type Fraction = Annotated[float, Meta(ge=0, le=1)]
type Seed = Annotated[int, Meta(ge=0, lt=2**32)]
type Margin = Annotated[float, Meta(ge=0)] | Annotated[str, Meta(pattern=r"^\d+(\.\d+)?%$")]
"""A difference in a metric's units, or a percentage of the baseline's value, such as "10%"."""


class DataConfig(Struct, frozen=True):
    path: str = "data/examples/fruit.yaml"
    test: str | None = None
    label: str = "label"
    id: str | None = None
    weight: str | None = None
    group: str | None = None
    drop: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    case: Literal["merge", "keep"] | None = None
    encoding: str = "utf-8"
    decimal: Literal[".", ","] | None = None
    dates: Literal["day-first", "month-first", "year-first"] | None = None
    sheet: str | None = None
    prefix: str | None = None
    score: str | None = None
    positive: str | None = None
    lower_is_positive: bool = False
    predicted: str | None = None
    truth: str | None = None
    classes: tuple[str, ...] = ()
    scale: Literal["logits", "raw", "probability"] | None = None
    fold: str | None = None
    run: str | None = None
    top_k: Annotated[int, Meta(ge=1)] | None = None
    ordinal: bool = False
    multilabel: bool = False

    @property
    def input_paths(self) -> dict[str, Path]:
        """The file of each key that names one."""
        classes = next((name for name in self.classes if name.lower().endswith(".json")), None)
        names = {"path": self.path, "test": self.test, "truth": self.truth, "classes": classes}
        return {key: Path(name) for key, name in names.items() if name}

    def to_read_options(self, by: tuple[str, ...] = ()) -> ReadOptions:
        """Return these keys as ReadOptions, with `by` as the columns to slice by."""
        values = {key: getattr(self, key) for key in ReadOptions._fields if hasattr(self, key)}
        return ReadOptions(**values, by=by, option_template="data.{}", is_label_explicit=True)


class SplitConfig(Struct, frozen=True):
    test_size: Annotated[float, Meta(ge=0, lt=1)] = 0.25
    folds: Annotated[int, Meta(ge=2, le=100)] | None = None
    time: str | None = None
    seed: Seed = 0
    duplicates: Literal["together", "independent"] | None = None


class TrainConfig(Struct, frozen=True):
    model: str = "logistic"
    strategy: Literal["ova", "native"] = "ova"
    C: PositiveFloat | None = 1.0
    solver: Literal["lbfgs", "gd"] = "lbfgs"
    learning_rate: PositiveFloat = 0.1
    iterations: Annotated[int, Meta(ge=1)] = 1000
    runs: Annotated[int, Meta(ge=1, le=MAX_RUN_COUNT)] = 1
    options: dict[str, Any] = {}


class NestedEstimatorConfig(Struct, frozen=True):
    """An estimator that is the value of one of train.options."""

    model: str
    options: dict[str, Any] = {}


class PredictConfig(Struct, frozen=True):
    normalize: bool = True


class RocConfig(Struct, frozen=True):
    level: OpenFraction = 0.95
    max_fpr: Annotated[float, Meta(gt=0, le=1)] = 0.1
    specificity: Fraction = 0.9


class ReportConfig(Struct, frozen=True):
    by: tuple[str, ...] = ()


class GateConfig(Struct, frozen=True):
    baseline: str = "baseline/predictions.parquet"
    predictions: str | None = None
    columns: dict[str, Any] | None = None
    runs: Annotated[int, Meta(ge=1, le=MAX_RUN_COUNT)] = 5
    margin: Fraction = 0.005
    alpha: OpenFraction = 0.01
    min_auc: Fraction | None = None
    metrics: dict[str, Margin] = field(
        default_factory=lambda: {"accuracy": 0.01, "recall": 0.05, "log_loss": "10%"}
    )
    by: tuple[str, ...] | None = None
    require: Literal["not-worse", "non-inferior", "better"] = "not-worse"
    max_lost: Fraction = 0.01


class Config(Struct, frozen=True):
    data: DataConfig = DataConfig()
    split: SplitConfig = SplitConfig()
    train: TrainConfig = TrainConfig()
    predict: PredictConfig = PredictConfig()
    roc: RocConfig = RocConfig()
    report: ReportConfig = ReportConfig()
    check: GateConfig = GateConfig()
    scheduler: str | None = None


class _TextDateConstructor(SafeConstructor):
    """Reads dates as text. No setting is a date, but a column may be named 2024-03-01."""


_TextDateConstructor.add_constructor(
    "tag:yaml.org,2002:timestamp", SafeConstructor.construct_yaml_str
)


def load_config(path: Path = paths.PARAMS) -> Config:
    """Read and validate the params.yaml at `path`."""
    return parse_config(read_yaml(path), Config, f"{path}: ")


def parse_read_options(settings: Mapping[str, Any], option_template: str) -> ReadOptions:
    """Validate the column flags or keywords in `settings`.

    `option_template` formats an option's name as the user writes it, such as "--{}".
    """
    prefix = option_template.partition("{")[0].strip("`")
    valid_keys = {*ReadOptions._fields} & {*DataConfig.__struct_fields__, "by"}
    for key in settings.keys() - valid_keys:
        raise InputError(f"{prefix}{key} is not a setting. {suggest_name(key, sorted(valid_keys))}")
    # An empty value lets one model of a comparison omit a column that the other has.
    values = {
        key: value
        for key, value in settings.items()
        if key != "by"
        and value is not None
        and (value != "" or key in ("prefix", "missing", "predicted"))
    }
    by = parse_config({"by": settings.get("by")}, ReportConfig, prefix).by
    options = parse_config(values, DataConfig, prefix).to_read_options(by)
    return options._replace(option_template=option_template, is_label_explicit="label" in values)


def read_yaml(path: Path) -> Any:
    """Parse the YAML file at `path`."""
    return parse_yaml(path.read_bytes(), str(path))


def parse_yaml(text: str | bytes, source_name: str) -> Any:
    """Parse `text` as YAML 1.2, as DVC does. `source_name` locates a syntax error."""
    yaml = YAML(typ="safe")
    yaml.Constructor = _TextDateConstructor
    try:
        return yaml.load(text)
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        location = f"{source_name}, line {mark.line + 1}" if mark else source_name
        cause = escape_unprintable(str(getattr(error, "problem", None) or error))
        raise InputError(f"{location}: {cause}. Correct the YAML there.") from error


def parse_config[Section: Struct](values: Any, section_type: type[Section], prefix: str) -> Section:
    """Build a `section_type` from the mapping `values`. An error names the key after `prefix`."""
    values = {} if values is None else values
    if not isinstance(values, dict):
        raise InputError(
            f"{prefix.rstrip('.: ')} must hold keys and values, not {quote_value(values)}."
        )
    fields = {info.name: info for info in msgspec.structs.fields(section_type)}
    for key in values.keys() - fields.keys():
        hint = suggest_name(str(key), fields)
        raise InputError(f"{prefix}{escape_unprintable(str(key))} is not a setting. {hint}")
    for name, info in fields.items():
        if info.required and name not in values:
            raise InputError(f"{prefix}{name} is missing. Add it.")
    return section_type(
        **{
            key: _parse_value(value, fields[key].type, prefix + key)
            for key, value in values.items()
        }
    )


def _parse_value(value: Any, value_type: Any, key: str) -> Any:
    if isinstance(value_type, type) and issubclass(value_type, Struct):
        return parse_config(value, value_type, key + ".")
    # YAML parses a column named 2024 as a number, and a list of one name often has no brackets.
    if value_type == tuple[str, ...] or (
        value_type == tuple[str, ...] | None and value is not None
    ):
        names = [] if value is None else value if isinstance(value, list | tuple) else [value]
        return tuple(str(name) for name in names)
    if value_type in (str, str | None) and isinstance(value, int | float | Path):
        return str(value)
    if get_origin(value_type) is dict and value is None:
        return {}
    if value_type == dict[str, Margin] and isinstance(value, dict):
        return {str(name): _parse_value(value[name], Margin, f"{key}.{name}") for name in value}
    if isinstance(value, float) and not math.isfinite(value):
        raise InputError(f"{key} is {value}. Give a finite number.")
    try:
        return msgspec.convert(value, value_type)
    except msgspec.ValidationError as error:
        constraint = _describe_constraint(error, value_type)
        raise InputError(f"{key} is {quote_value(value)}. {constraint}") from error


def _describe_constraint(error: Exception, value_type: Any) -> str:
    if value_type == Margin:
        return "Give a margin such as 0.01, or a percentage of the baseline's value such as 10%."
    if choices := re.search(r"Literal\[(.*?)\]", str(value_type)):
        return f"Choose from {choices[1]}."
    return str(error).replace("`", "") + "."
