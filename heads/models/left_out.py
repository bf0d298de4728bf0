"""Ridge regression's errors on blocks of rows that it was fitted without.

With H the matrix that maps targets to fitted values, a block's left-out errors are (I - H)^-1 times its fitted
errors, with H cut to the block's rows and columns. So nothing is fitted again.
"""

import numpy as np
import torch
from torch import Tensor


class LeftOut:
    def __init__(self, basis: Tensor, wanted: Tensor, blocks: np.ndarray) -> None:
        """`basis` (rows, rank) are the features' left singular vectors, and `wanted` is (rows, outputs)."""
        self._basis = torch.cat([basis, torch.full_like(wanted[:, :1], len(basis) ** -0.5)], dim=1)  # the intercept
        self._wanted = wanted
        self._batches = []  # of equally large blocks
        for rows in _blocks_by_size(blocks):
            own = self._basis[rows]  # (blocks, size, rank)
            is_large = rows.shape[1] > basis.shape[1] / 2 and rows.shape[1] > 1
            products = torch.from_numpy(own.numpy().swapaxes(1, 2) @ own.numpy()) if is_large else None
            self._batches.append((rows, own, products))

    def errors(self, shares: Tensor) -> Tensor:
        """(penalties, rows, outputs). `shares` (penalties, rank) say how much of each component a penalty keeps."""
        shares = torch.cat([shares, shares.new_ones(len(shares), 1)], dim=1)
        along_basis = shares[:, :, None] * (self._basis.T @ self._wanted)
        errors = self._wanted - torch.einsum("nr,pro->pno", self._basis, along_basis)
        for rows, own, products in self._batches:
            fitted = errors[:, rows]  # (penalties, blocks, size, outputs)
            if rows.shape[1] == 1:
                errors[:, rows] = fitted / (1 - shares @ own[:, 0].square().T)[..., None, None]
            elif products is None:
                for penalty, kept in enumerate(shares):
                    errors[penalty, rows] = _solved(kept.new_ones(()), (own * kept) @ own.mT, fitted[penalty])
            else:  # for a large block, Woodbury's identity needs only a matrix as wide as the features
                projected = torch.einsum("bnr,pbno->pbro", own, fitted)
                inner = [_solved(1 / kept, products, each) for kept, each in zip(shares, projected, strict=True)]
                errors[:, rows] = fitted + torch.einsum("bnr,pbro->pbno", own, torch.stack(inner))
        return errors


def _solved(diagonal: Tensor, products: Tensor, values: Tensor) -> Tensor:
    """(diag(diagonal) - products)^-1 values."""
    matrix = products.neg()
    matrix.diagonal(dim1=-2, dim2=-1).add_(diagonal)
    root = torch.linalg.cholesky(matrix)
    halfway = torch.linalg.solve_triangular(root, values, upper=False)
    return torch.linalg.solve_triangular(root.mT, halfway, upper=True)


def _blocks_by_size(blocks: np.ndarray) -> list[Tensor]:
    """For each size, the rows of all blocks of that size."""
    order = np.argsort(blocks, kind="stable")
    sizes = np.bincount(blocks)
    size_of_row = sizes[blocks[order]]
    return [torch.from_numpy(order[size_of_row == size].reshape(-1, size)) for size in np.unique(size_of_row)]
