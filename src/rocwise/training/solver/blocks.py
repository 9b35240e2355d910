"""Training rows in blocks, so that a table may exceed memory."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol

from rocwise.core.arrays import Floats, Ints

SHARD_ELEMENT_COUNT = 2**22  # 32 MB of float64

type SparseArray = Any
"""A SciPy CSR array. SciPy is imported only for a table that has sparse columns."""


@dataclass(frozen=True)
class Block:
    """Rows of a training table. The `sparse` columns follow those of `dense`, if it has any."""

    dense: Floats
    class_indices: Ints
    weights: Floats | None = None
    sparse: SparseArray | None = None

    def __len__(self) -> int:
        return len(self.class_indices)

    def __getitem__(self, rows: slice | Ints) -> Block:
        return Block(
            self.dense[rows],
            self.class_indices[rows],
            None if self.weights is None else self.weights[rows],
            None if self.sparse is None else self.sparse[rows],
        )

    @property
    def sparse_column_count(self) -> int:
        return 0 if self.sparse is None else int(self.sparse.shape[1])

    def load(self) -> Block:
        """Return this block, which makes it a Shard."""
        return self

    def split_rows(self, max_row_count: int) -> Iterator[Block]:
        """Yield blocks of nearly equal size, with at most `max_row_count` rows each."""
        block_count = -(-len(self) // max_row_count)
        if block_count == 1:
            yield self
            return
        for index in range(block_count):
            yield self[len(self) * index // block_count : len(self) * (index + 1) // block_count]


class Shard(Protocol):
    """The source of a block: memory, or a file that is read again on every pass."""

    def load(self) -> Block: ...


def split_into_shards(block: Block, class_count: int) -> list[Block]:
    """Split `block` into parallel tasks, each of which outweighs its overhead.

    Their number is a power of two that depends on `block` and `class_count`, not on the machine.
    """
    element_count = block.dense.size + (0 if block.sparse is None else 4 * block.sparse.nnz)
    pass_cost = element_count + 4 * class_count * len(block)
    # Each shard returns its own gradients and Hessians, which must be summed.
    result_cost = 1 + 32 * block.dense.shape[1] ** 2 + 4 * block.sparse_column_count
    efficient_count = min(pass_cost // 2**20, element_count // result_cost, 16)
    shard_count = max(efficient_count, block.dense.size // SHARD_ELEMENT_COUNT, 1)
    return list(block.split_rows(-(-len(block) // 2 ** (shard_count.bit_length() - 1))))
