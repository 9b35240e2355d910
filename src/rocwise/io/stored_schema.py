"""The schema of a table that rocwise stored. Its record states it, so nothing is inferred."""

from collections.abc import Iterable
from dataclasses import replace

from rocwise.core.diagnostics import create_warning
from rocwise.core.predictions import Categorical
from rocwise.core.schema import InputSchema, ReadOptions
from rocwise.io.migrations import migrate_notes
from rocwise.io.score_types import is_unbounded
from rocwise.io.sources import TableSource
from rocwise.io.storage import PredictionsRecord
from rocwise.io.table import Table


def resolve_stored_options(
    table: Table, record: PredictionsRecord, *, as_recorded: bool
) -> ReadOptions:
    """Return the options for the stored `table`, whose metadata is `record`.

    An option that names a column of the original table selects the stored column with its role.
    `as_recorded` replaces the user's options with those that the file was written with. Stored
    groups and folds always apply, since the intervals would be wrong without them.
    """
    has_role = {
        "label": True,
        "id": not record.has_generated_ids,
        "weight": record.has_weights,
        "group": record.has_groups,
    }
    roles = [role for role in has_role if has_role[role] and role in table.column_types]
    options = table.options
    if as_recorded:
        options = ReadOptions(
            weight="weight" if record.has_weights else None,
            by=tuple(record.slice_columns),
            by_if_present=options.by_if_present,
        )
    if "group" in roles:
        options = options._replace(group=options.group or "group")
    for role in roles:
        if (name := getattr(options, role)) and not table.find_column(name):
            options = options._replace(**{role: role})  # type: ignore[arg-type]
    fold, run = (name and table.find_column(name) for name in (options.fold, options.run))
    stored_fold = record.fold_column if record.fold_column in table.column_types else None
    return options._replace(truth=None, run=run, fold=fold or stored_fold)


def match_stored_scores(
    record: PredictionsRecord, labels: Categorical, unused_names: Iterable[str]
) -> InputSchema | None:
    """Return the schema in `record`, unless `labels` or `unused_names` show a later edit."""
    columns = [record.score_prefix + name for name in record.class_names if record.has_scores]
    if not ({*record.class_names} >= {*labels.categories} and {*unused_names} >= {*columns}):
        return None
    return InputSchema(
        class_names=tuple(record.class_names),
        class_index_by_label={name: record.class_names.index(name) for name in labels.categories},
        score_layout="columns" if record.has_scores else "none",
        score_columns=tuple(columns),
        is_stored=True,
    )


def apply_record(
    source: TableSource, schema: InputSchema, record: PredictionsRecord
) -> InputSchema:
    """Complete the `schema` of `source` from `record`. Stored scores are already converted."""
    column_names = {*source.table.column_names}
    runs = (
        tuple(prefix + name for name in record.class_names)
        for prefix in record.additional_run_prefixes
    )
    diagnostics = migrate_notes(record.notes)
    if record.has_weights and "weight" not in schema.role_columns:
        diagnostics += (create_warning("unused_weights"),)
    schema = replace(
        schema,
        additional_run_columns=tuple(run for run in runs if column_names.issuperset(run)),
        positive_index=record.positive_index,
        is_raw_binary_score=record.is_raw_binary_score,
        is_lower_positive=record.provenance.is_lower_positive,
        score_type="raw" if record.origin == "trained" else record.provenance.score_type,
        line_column=record.line_column if record.line_column in column_names else None,
        candidate_id_columns={
            name: column
            for name, column in record.candidate_id_columns.items()
            if column in column_names
        },
        diagnostics=diagnostics,
    )
    # Format 1 stored logits as they were given, and no score type.
    is_unknown = schema.score_type is None and not schema.is_raw_binary_score
    may_be_logits = is_unknown and source.options.scale == "logits"
    if may_be_logits and is_unbounded(source.read_head_scores(schema)):
        return replace(schema, score_type="logits", needs_softmax=True)
    return schema
