"""The positions of ordinal classes, from which distances between classes are computed."""

import math
from collections.abc import Sequence

from rocwise.core.errors import InputError, format_names
from rocwise.core.schema import ReadOptions
from rocwise.io.labels import match_labels
from rocwise.io.vectors import parse_classes_option


def find_class_positions(class_names: Sequence[str], options: ReadOptions) -> dict[str, float]:
    """Return the position of each of `class_names`: its number, or its index in `options.classes`.

    Numbers apply unless the order of `options.classes` contradicts them.
    """
    stated_order = [*parse_classes_option(options).values()]
    order = [name for name in match_labels(stated_order, class_names) if name in class_names]
    numbers = {name: _parse_number(name) for name in order or class_names}
    values = [*numbers.values()]
    is_numeric = all(map(math.isfinite, values)) and len({*values}) == len(class_names)
    if is_numeric and (not order or values in (sorted(values), sorted(values, reverse=True))):
        return numbers
    if len({*order}) == len(class_names):
        return {name: float(index) for index, name in enumerate(numbers)}
    raise InputError(
        f"{options.format_option('ordinal')} needs the order of the classes "
        f"{format_names(class_names)}. List all of them in {options.format_option('classes')}, "
        "from lowest to highest."
    )


def _parse_number(name: str) -> float:
    try:
        return float(name)
    except ValueError:
        return math.nan
