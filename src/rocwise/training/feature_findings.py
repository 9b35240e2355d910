"""The results of `importance.inspect_features`, which the report imports without the solver."""

from dataclasses import dataclass

from rocwise.core.arrays import Bools, Floats, Ints
from rocwise.core.diagnostics import Diagnostic

MAX_AUC_LOSS = 0.01  # features are droppable if a confidence interval excludes a loss this large


@dataclass(frozen=True)
class PairFeatures:
    """The permutation importance of the features for one ordered pair of classes."""

    positive_name: str
    negative_name: str
    important_features: tuple[tuple[str, float], ...] = ()
    """Features whose permutation significantly lowers the AUC, and the decrease, largest first."""
    better_single_feature: tuple[str, float] | None = None
    """A feature that alone ranks the pair significantly better than the model, and its AUC. The
    AUC is below 0.5 if low values indicate the positive class."""
    has_too_few_rows: bool = False  # if so, nothing was tested


@dataclass(frozen=True)
class FeatureFindings:
    """The features that a trained model depends on, and those that it does not."""

    pairs: tuple[PairFeatures, ...]
    droppable_features: tuple[str, ...]
    """Candidates for data.drop: permuting them all costs no class MAX_AUC_LOSS."""
    drop_command: str | None
    """The `dvc exp run` command that trains without them, quoted for a shell."""
    diagnostics: tuple[Diagnostic, ...]
    """What was sampled or not tested."""


@dataclass(frozen=True)
class FeatureMap:
    """A sample of the evaluated rows in a plane: two features, or a projection of more.

    Only a model of exactly two numbers has the last three fields, which describe a grid.
    """

    axis_labels: tuple[str, str]
    is_projected: bool
    points: Floats  # shape (row_count, 2)
    class_indices: Ints
    is_misclassified: Bools
    total_row_count: int  # of the evaluated rows, from which the sample was drawn
    extent: tuple[float, float, float, float] | None = None  # left, right, bottom, top
    margins: Floats | None = None
    """Shape (class_count, height, width), bottom row first; 0 on a class's decision boundary."""
    predicted_indices: Ints | None = None  # shape (height, width)
