"""The numbers of the workloads. workloads.md is the definition; each peer holds the equations."""

from dataclasses import dataclass

import numpy as np

from networks import NAMES, NEURAL, Vector, sine_hash

GLV_SPECIES = 50
BRUSSELATOR_SIDE = 24
BRUSSELATOR_DIFFUSION = 1.0

# (rate constant, reactants, products), species numbered from 1.
Reaction = tuple[float, tuple[int, ...], tuple[int, ...]]
ROBERTSON: tuple[Reaction, ...] = (
    (0.04, (1,), (2,)),
    (3e7, (2, 2), (2, 3)),
    (1e4, (2, 3), (1, 3)),
)
POLLU: tuple[Reaction, ...] = (
    (0.35, (1,), (2, 3)),
    (26.6, (2, 4), (1,)),
    (1.23e4, (5, 2), (1, 6)),
    (8.6e-4, (7,), (5, 5, 8)),
    (8.2e-4, (7,), (8,)),
    (1.5e4, (7, 6), (5, 8)),
    (1.3e-4, (9,), (5, 8, 10)),
    (2.4e4, (9, 6), (11,)),
    (1.65e4, (11, 2), (1, 10, 12)),
    (9.0e3, (11, 1), (13,)),
    (0.022, (13,), (1, 11)),
    (1.2e4, (10, 2), (1, 14)),
    (1.88, (14,), (5, 7)),
    (1.63e4, (1, 6), (15,)),
    (4.8e6, (3,), (4,)),
    (3.5e-4, (4,), (16,)),
    (0.0175, (4,), (3,)),
    (1.0e8, (16,), (6, 6)),
    (4.44e11, (16,), (3,)),
    (1.24e3, (17, 6), (5, 18)),
    (2.1, (19,), (2,)),
    (5.78, (19,), (1, 3)),
    (0.0474, (1, 4), (19,)),
    (1.78e3, (19, 1), (20,)),
    (3.12, (20,), (1, 19)),
)
NETWORKS = {"robertson": ROBERTSON, "pollu": POLLU}

# The objective of a reaction network is the sum over its output times of weights . y.
OBSERVED_WEIGHTS: dict[str, Vector] = {
    "robertson": np.array([1.0, 1e4, 0.0]),
    "pollu": np.isin(np.arange(1, 21), (4, 13, 15, 18)).astype(np.float64),
}


@dataclass(frozen=True)
class Workload:
    """Parameters, initial state and output times; every integration starts at t = 0."""

    name: str
    p: Vector
    x0: Vector
    times: Vector

    @property
    def reference_name(self) -> str:
        return self.name.removesuffix("_float")

    @property
    def fixed_step(self) -> bool:
        return self.reference_name in NEURAL

    @property
    def reference_stride(self) -> int:
        """The reference of these networks holds only every 17th entry of the gradient."""
        return 17 if self.fixed_step and self.reference_name != "neural_ode" else 1

    @property
    def error_weights(self) -> Vector:
        return self.p if self.name in NETWORKS else np.ones_like(self.p)


def _lotka_volterra() -> Workload:
    times = np.arange(1, 101) / 10
    return Workload("lotka_volterra", np.array([1.5, 1.0, 3.0, 1.0]), np.ones(2), times)


def _pleiades() -> Workload:
    x0 = np.ravel(
        [
            [3, 3, -1, -3, 2, -2, 2],
            [3, -3, 2, 0, 0, -4, 4],
            [0, 0, 0, 0, 0, 1.75, -1.5],
            [0, 0, 0, -1.25, 1, 0, 0],
        ]
    )
    return Workload("pleiades", np.concatenate([np.arange(1.0, 8.0), x0]), x0, np.array([3.0]))


def _glv() -> Workload:
    n = GLV_SPECIES
    s = sine_hash(1 + np.arange(n * n)).reshape(n, n)
    a = 0.2 * (s - s.T) - 0.02 * s**2 - 0.3 * np.eye(n)
    x0 = 1 + 0.8 * sine_hash(3000 + np.arange(n))
    return Workload("glv", np.concatenate([-a.sum(axis=1), a.ravel()]), x0, np.array([10.0]))


def _robertson() -> Workload:
    p = np.array([reaction[0] for reaction in ROBERTSON])
    return Workload("robertson", p, np.array([1.0, 0.0, 0.0]), np.logspace(0, 5, 6))


def _pollu() -> Workload:
    x0 = np.zeros(20)
    x0[[1, 3, 6, 7, 8, 16]] = 0.2, 0.04, 0.1, 0.3, 0.01, 0.007
    return Workload("pollu", np.array([reaction[0] for reaction in POLLU]), x0, np.array([60.0]))


def _brusselator() -> Workload:
    angle = 2 * np.pi * np.arange(BRUSSELATOR_SIDE) / BRUSSELATOR_SIDE
    x, y = np.meshgrid(angle, angle, indexing="ij")
    p = np.ravel([1 + 0.5 * np.sin(x) * np.cos(y), 3.4 + np.cos(x + 2 * y)])
    x0 = np.ravel([1 + 0.5 * np.sin(x + y), 3 + np.cos(x) * np.sin(2 * y)])
    return Workload("brusselator", p, x0, np.array([10.0]))


def _network(name: str) -> Workload:
    network = NEURAL[name.removesuffix("_float")]
    return Workload(name, network.weights(), network.inputs(), np.array([1.0]))


def _ensemble() -> Workload:
    single = _lotka_volterra()
    i, j = np.divmod(np.arange(4096), 64)
    return Workload("ensemble", single.p, 0.5 + np.array([i, j]) / 64, single.times)


WORKLOADS: dict[str, Workload] = {
    workload.name: workload
    for workload in (
        _lotka_volterra(),
        _pleiades(),
        _glv(),
        _robertson(),
        _pollu(),
        _brusselator(),
        _ensemble(),
        *map(_network, NAMES),
    )
}
