"""The workloads that are networks: their layers, samples and weights; see workloads.md."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

Vector = NDArray[np.float64]


def sine_hash(k: ArrayLike) -> Vector:
    """s(k) = sin(k^2); the square is exact in double precision."""
    return np.sin(np.square(np.asarray(k, dtype=np.float64)))


@dataclass(frozen=True)
class Network:
    """A matrix has the shape (outputs, inputs), and a kernel (rows, columns, inputs, outputs)."""

    shapes: tuple[tuple[int, ...], ...]
    samples: tuple[int, ...]  # the shape of all inputs together
    steps: int

    def table(self, first: int) -> Vector:
        return sine_hash(first + np.arange(math.prod(self.samples))).reshape(self.samples)

    def inputs(self) -> Vector:
        return self.table(10000)

    def targets(self) -> Vector:
        return self.table(20000)

    def slices(self) -> list[tuple[slice, slice]]:
        """Where each layer's weights and its biases lie in p."""
        slices, start = [], 0
        for shape in self.shapes:
            middle = start + math.prod(shape)
            end = middle + (shape[0] if len(shape) == 2 else shape[-1])
            slices.append((slice(start, middle), slice(middle, end)))
            start = end
        return slices

    def weights(self) -> Vector:
        scales = []
        for matrix, bias in self.slices():
            entries, outputs = matrix.stop - matrix.start, bias.stop - bias.start
            scales += [np.full(entries, np.sqrt(2 * outputs / entries)), np.full(outputs, 0.1)]
        scale = np.concatenate(scales)
        return scale * sine_hash(1 + np.arange(scale.size))


def _convolutions(channels: int) -> Network:
    return Network(((3, 3, channels, channels),) * 2, (128, channels, 6, 6), 4)


NEURAL = {
    "neural_ode": Network(((64, 8), (64, 64), (8, 64)), (256, 8), 20),
    "hybrid": Network(((64, 2), (64, 64), (2, 64)), (256, 2), 20),
    "flow": Network(((64, 3), (64, 64), (2, 64)), (512, 2), 20),
    "convolution16": _convolutions(16),
    "convolution64": _convolutions(64),
}

NAMES = [name + precision for name in NEURAL for precision in ("", "_float")]
