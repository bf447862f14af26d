"""A map shrunk to the size of a picture, as it is painted."""

import math

import numpy as np
from geolabel import Grid
from scipy import sparse

from tighnari_model.mapping.windows import Painted

_LONGEST_SIDE, _MOST_VALUES = 720, 40_000_000


class Preview:
    """Each pixel is the mean of the cells with data in a square of `step` cells."""

    def __init__(self, grid: Grid, bands: int) -> None:
        rows, columns = grid.shape
        by_side, by_memory = max(rows, columns) / _LONGEST_SIDE, math.sqrt(rows * columns * bands / _MOST_VALUES)
        self.step = math.ceil(max(by_side, by_memory, 1))
        self.shape = math.ceil(rows / self.step), math.ceil(columns / self.step)
        self.sums = np.zeros((math.prod(self.shape), bands), np.float32)
        self.counts = np.zeros(len(self.sums), np.float32)

    def add(self, painted: Painted, by_row: np.ndarray) -> None:
        """Take in an array (row, band)."""
        window = painted.window
        row, column = np.divmod(painted.cells, window.width)
        pixel = (row + window.row_off) // self.step * self.shape[1] + (column + window.col_off) // self.step
        pixels, which, counts = np.unique(pixel, return_inverse=True, return_counts=True)
        gathering = sparse.csr_array(
            (np.ones(len(pixel), np.float32), (which, painted.row_of)), (len(pixels), len(by_row))
        )
        self.sums[pixels] += gathering @ by_row
        self.counts[pixels] += counts

    def band(self, number: int) -> np.ndarray:
        """(row, column), with NaN where no cell has data."""
        return (self.sums[:, number] / np.where(self.counts > 0, self.counts, np.nan)).reshape(self.shape)
