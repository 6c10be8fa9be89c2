"""Matrix products with one matrix for each group of rows, whatever the groups' sizes."""

import torch
from torch import Tensor


class Groups:
    """Packs rows into equally long, zero-padded tiles, each of which belongs to one group.

    A product is then one batched multiplication. The padding is never more than the data.

    Args:
        groups: `[M]`, the group of each row.
        num_groups: G. Groups may be empty.
    """

    def __init__(self, groups: Tensor, num_groups: int) -> None:
        sizes = torch.bincount(groups, minlength=num_groups)
        rows = max(len(groups), 1)
        filled = max(int((sizes > 0).sum()), 1)
        longest = max(int(sizes.max()), 1)
        self.length = longest if longest * filled <= 2 * rows else -(-rows // filled)
        self.num_groups = num_groups
        tiles = -(-sizes // self.length)
        self.owners = torch.repeat_interleave(tiles)
        self._one_tile_each = bool((tiles == 1).all())
        # Equally many rows for each group, in order, are their own tiles.
        self._slots: Tensor | None = None
        if len(self.owners) * self.length != len(groups) or (groups.diff() < 0).any():
            ordered, order = groups.sort(stable=True)
            shift = (tiles.cumsum(0) - tiles) * self.length - (sizes.cumsum(0) - sizes)
            self._slots = torch.empty_like(order)
            self._slots[order] = torch.arange(len(groups), device=groups.device) + shift[ordered]

    def pack(self, rows: Tensor) -> Tensor:
        """`[M, ...]` to tiles `[tiles, length, ...]`."""
        if self._slots is not None:
            padded = rows.new_zeros(len(self.owners) * self.length, *rows.shape[1:])
            rows = padded.index_copy_(0, self._slots, rows)
        return rows.reshape(len(self.owners), self.length, *rows.shape[1:])

    def unpack(self, tiles: Tensor) -> Tensor:
        """Tiles `[tiles, length, ...]` back to `[M, ...]`."""
        rows = tiles.flatten(0, 1)
        return rows if self._slots is None else rows.index_select(0, self._slots)

    def outer(self, left: Tensor, right: Tensor) -> Tensor:
        """Each group's XᵀY, `[G, k, K]`, from tiles of X (width k) and of Y (width K)."""
        # BLAS is several times faster with the narrow factor on the left.
        products = (right.mT @ left).mT
        if self._one_tile_each:
            return products
        totals = products.new_zeros(self.num_groups, *products.shape[1:])
        return totals.index_add_(0, self.owners, products)

    def times(self, tiles: Tensor, matrices: Tensor) -> Tensor:
        """Rows `[M, K]`: tiles of width k, each times its group's matrix in `[G, k, K]`."""
        return self.unpack(tiles @ self.for_tiles(matrices))

    def for_tiles(self, values: Tensor) -> Tensor:
        """Each tile's entry of `values [G, ...]`."""
        return values if self._one_tile_each else values[self.owners]
