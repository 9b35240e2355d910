from pathlib import Path

import pytest

from rocwise.core.config import Config, load_config
from rocwise.core.errors import InputError


def load_text(tmp_path, text):
    (tmp_path / "params.yaml").write_text(text)
    return load_config(tmp_path / "params.yaml")


def test_shipped_params_file_equals_the_defaults():
    assert load_config(Path(__file__).parents[2] / "params.yaml") == Config()


def test_date_like_name_is_parsed_as_text(tmp_path):
    assert load_text(tmp_path, "data: {sheet: 2024-13-01}").data.sheet == "2024-13-01"


def test_yaml_scalars_are_converted_to_the_field_type(tmp_path):
    config = load_text(tmp_path, "train: {C: 1e-3}\ndata: {label: no, drop: 2024, id: 7}\nsplit:\n")
    assert config.train.C == 0.001
    assert (config.data.label, config.data.drop, config.data.id) == ("no", ("2024",), "7")


@pytest.mark.parametrize(
    ("text", "pattern"),
    [
        ("split: {testsize: 0.2}", 'split.testsize is not a setting. Did you mean "test_size"'),
        ("split: {test_size: 25}", "split.test_size .* < 1"),
        ("train: {C: 0}", "train.C .* > 0"),
        ("train: {C: .inf}", "train.C .* finite"),
        ("train: {solver: sgd}", "train.solver .* 'lbfgs', 'gd'"),
        ("train: {iterations: many}", 'train.iterations is "many"'),
        ("check: {metrics: {recall: much}}", "check.metrics.recall .* such as 10%"),
        ("train: logistic", "train must hold keys"),
        ("data:\n  label: [a\nsplit: {}", "line 3"),
    ],
)
def test_invalid_value_error_names_the_key_and_constraint(tmp_path, text, pattern):
    with pytest.raises(InputError, match=pattern):
        load_text(tmp_path, text)
