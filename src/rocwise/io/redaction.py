"""Row hashes that only a holder of the table can recompute, so that a baseline may be committed.

An unkeyed hash of a row can be inverted by enumerating the row's possible values. A baseline's
hashes are keyed with a digest of many rows, which the baseline does not store.
"""

from dataclasses import replace
from hashlib import blake2b
from typing import NamedTuple

import numpy as np
from msgspec import structs

from rocwise.core.arrays import Ints
from rocwise.core.predictions import Identifiers, Predictions
lazy from rocwise.io.names import classify_name

MIN_DISTINCT_ROW_COUNT = 64  # a key derived from fewer rows could be found by enumeration too
KEY_SEPARATOR = ":keyed:"  # in the name of a candidate id, between the column's and the key's


class _KeyedIdentifiers(NamedTuple):
    """Keyed hashes of the `unkeyed` identifiers, computed on demand."""

    unkeyed: Identifiers
    hash_key: str

    def compute_keys(self) -> Ints:
        return compute_keyed_hashes(self.unkeyed.compute_keys(), self.hash_key)

    def read_text(self, rows: Ints) -> list[str]:
        """Return the unkeyed ids of the row indices in `rows`."""
        return self.unkeyed.read_text(rows)


def redact_features(predictions: Predictions) -> Predictions:
    """Return `predictions` without secret keys, and with keyed hashes of possible features.

    A candidate id column that is named like an id or a file name is not a feature, and is kept.
    """
    candidate_ids = dict[str, Identifiers]()
    for name, column in predictions.candidate_ids.items():
        is_public = KEY_SEPARATOR in name or classify_name(name) in ("id", "file")
        candidate_ids |= {name: column} if is_public else _apply_hash_keys(predictions, name)
    provenance = structs.replace(predictions.provenance, hash_keys={})
    return replace(predictions, candidate_ids=candidate_ids, provenance=provenance)


def _apply_hash_keys(predictions: Predictions, name: str) -> dict[str, Identifiers]:
    """Return the candidate id column `name` of `predictions` under each of its keys."""
    provenance, column = predictions.provenance, predictions.candidate_ids[name]
    # The predict stage derives the keys itself, because they depend on training rows too.
    is_trained = bool(provenance.schema_digest)
    hash_keys = provenance.hash_keys if is_trained else derive_hash_keys(column.compute_keys())
    return {
        name + KEY_SEPARATOR + key_name: _KeyedIdentifiers(column, hash_key)
        for key_name, hash_key in hash_keys.items()
    }


def find_common_candidate_ids(
    base: Predictions, new: Predictions
) -> list[tuple[str, Identifiers, Identifiers]]:
    """Return the name and both columns of each candidate id that `base` and `new` have.

    If one of them is a redacted baseline, the other's columns are keyed in the same way.
    """
    base_columns, new_columns = dict(base.candidate_ids), dict(new.candidate_ids)
    keyed_names = {
        name.partition(KEY_SEPARATOR)[0]
        for name in base_columns | new_columns
        if KEY_SEPARATOR in name
    }
    for predictions, columns in (base, base_columns), (new, new_columns):
        for name in keyed_names & columns.keys():
            columns |= _apply_hash_keys(predictions, name)
    return [
        (name.partition(KEY_SEPARATOR)[0], base_columns[name], new_columns[name])
        for name in sorted(base_columns.keys() & new_columns.keys())
    ]


def derive_hash_keys(table_hashes: Ints) -> dict[str, str]:
    """Return hexadecimal secret keys by name, from `table_hashes`, the unkeyed hash of every row.

    The "head" and "tail" keys digest the shortest prefix and suffix with MIN_DISTINCT_ROW_COUNT
    distinct rows, so each is invariant to changes elsewhere. The "multiset" key digests all rows,
    and is invariant to their order. A table with fewer distinct rows has no keys.
    """
    if (head := _find_distinct_prefix(table_hashes)) is None:
        return {}
    tail = _find_distinct_prefix(table_hashes[::-1])
    inputs = {"head": head, "tail": tail, "multiset": np.sort(table_hashes)}
    return {
        name: blake2b(np.asarray(hashes, "<i8").tobytes(), digest_size=32).hexdigest()
        for name, hashes in inputs.items()
    }


def compute_keyed_hashes(row_hashes: Ints, hash_key: str) -> Ints:
    """Return the 64-bit BLAKE2b digest of each of `row_hashes`, keyed with `hash_key`."""
    keyed_hasher, digests = blake2b(key=bytes.fromhex(hash_key), digest_size=8), bytearray()
    for row_bytes in row_hashes.astype("<i8").view("V8").tolist():
        hasher = keyed_hasher.copy()
        hasher.update(row_bytes)
        digests += hasher.digest()
    return np.frombuffer(digests, "<i8")


def _find_distinct_prefix(row_hashes: Ints) -> Ints | None:
    distinct_hashes: set[int] = set()
    for row_count, row_hash in enumerate(map(int, row_hashes), 1):
        distinct_hashes.add(row_hash)
        if len(distinct_hashes) == MIN_DISTINCT_ROW_COUNT:
            return row_hashes[:row_count]
    return None
