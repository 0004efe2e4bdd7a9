"""Four problems of tests/support/published_controls.hpp in CasADi with Ipopt.

Each is collocated at three Radau points in each of some equal intervals, with a control at each point and scaled
states. The mesh is the coarsest of MESHES on which the cost has four digits. A time includes the set-up.

usage: control_casadi.py [problem...]
"""

import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import casadi as ca
import numpy as np

DEGREE = np.pi / 180
ORDER = 3
MESHES = (4, 5, 6, 8, 10, 12, 15, 20, 25, 30, 40, 50, 60, 80, 100, 150, 200)
FOUR_DIGITS = 1e-4
REPEATS = 5

Formula = Callable[[ca.SX, ca.SX, ca.SX], list[ca.SX]]
Line = tuple[list[float], list[float]]


@dataclass
class Problem:
    """`model` gives the rates, the running cost and the path constraints, and `end` the cost and the constraints."""

    optimum: float
    model: Formula
    end: Callable[[ca.SX], list[ca.SX]]
    states: Line  # the guess, which starts at the initial state
    controls: Line
    control_bounds: Line
    final_time: float
    is_free: bool = False
    path_lower: list[float] = field(default_factory=list)
    state_bounds: Line | None = None


def shuttle(x: ca.SX, u: ca.SX, _: ca.SX) -> list[ca.SX]:
    h, _phi, theta, v, gamma, psi = ca.vertsplit(x)
    r, a, density = 20902900 + h, u[0] / DEGREE, 0.002378 * ca.exp(-h / 23800)
    g, pressure = 1.4076539e16 / r**2, 2690 * density * v**2 / 2 / (203000 / 32.174)
    lift, drag = (
        pressure * (-0.20704 + 0.029244 * a),
        pressure * (0.07854 - 0.0061592 * a + 0.000621408 * a**2),
    )
    heat = 1.0672181 - 0.019213774 * a + 2.1286289e-4 * a**2 - 1.0117249e-6 * a**3
    level = v * ca.cos(gamma)
    return [
        v * ca.sin(gamma),
        level * ca.sin(psi) / (r * ca.cos(theta)),
        level * ca.cos(psi) / r,
        -drag - g * ca.sin(gamma),
        lift * ca.cos(u[1]) / v + ca.cos(gamma) * (v / r - g / v),
        lift * ca.sin(u[1]) / level + level * ca.sin(psi) * ca.tan(theta) / r,
        0,
        17700 * ca.sqrt(density) * (v / 1e4) ** 3.07 * heat / 70 - 1,
    ]


def glider(x: ca.SX, u: ca.SX, _: ca.SX) -> list[ca.SX]:
    distance = (x[0] / 100 - 2.5) ** 2
    w = x[3] - 2.5 * (1 - distance) * ca.exp(-distance)
    k, drag = 1.13 * 14 * ca.sqrt(x[2] ** 2 + w**2) / 200, 0.034 + 0.069662 * u[0] ** 2
    return [x[2], x[3], -k * (u[0] * w + drag * x[2]), k * (u[0] * x[2] - drag * w) - 9.80665, 0]


def orbit(x: ca.SX, u: ca.SX, t: ca.SX) -> list[ca.SX]:
    thrust = 0.1405 / (1 - 0.0749 * t)
    radial = x[2] ** 2 / x[0] - 1 / x[0] ** 2 + thrust * u[0]
    return [x[1], radial, -x[1] * x[2] / x[0] + thrust * u[1], 0, ca.sumsqr(u) - 1]


def flyer(x: ca.SX, u: ca.SX, _: ca.SX) -> list[ca.SX]:
    a, b = u[0] - u[1], u[2] - u[3]
    forces = [(a + b) * ca.cos(x[2]), (a + b) * ca.sin(x[2]), 0.2 * (a - b)]
    return [x[3], x[4], x[5], *forces, ca.sum1(u), u[0] + u[1] - 1, u[2] + u[3] - 1]


GLIDE = [13.2275675, -1.28750052]
LIMIT = 89 * DEGREE
PROBLEMS = {
    "shuttle_heat": Problem(
        -30.6255 * DEGREE,
        shuttle,
        lambda x: [-x[2], x[0] / 80000 - 1, x[3] / 2500 - 1, x[4] + 5 * DEGREE],
        (
            [260000, 0, 0, 25600, -DEGREE, 90 * DEGREE],
            [80000, 75 * DEGREE, 25 * DEGREE, 2500, -5 * DEGREE, 10 * DEGREE],
        ),
        ([17.4 * DEGREE, -75 * DEGREE], [17.4 * DEGREE, 0]),
        ([-90 * DEGREE, -LIMIT], [90 * DEGREE, DEGREE]),
        2000,
        is_free=True,
        path_lower=[-np.inf],
        state_bounds=(
            [0, -np.inf, -LIMIT, 1, -LIMIT, -np.inf],
            [np.inf, np.inf, LIMIT, np.inf, LIMIT, np.inf],
        ),
    ),
    "glider": Problem(
        -1248.03103,
        glider,
        lambda x: [-x[0], x[1] - 900, x[2] - GLIDE[0], x[3] - GLIDE[1]],
        ([0, 1000, *GLIDE], [1250, 900, *GLIDE]),
        ([1], [1]),
        ([0], [1.4]),
        100,
        is_free=True,
    ),
    "orbit_unit": Problem(
        -1.5252777,
        orbit,
        lambda x: [-x[0], x[1], x[2] - 1 / ca.sqrt(x[0])],
        ([1, 0, 1], [1.5, 0, 0.5]),
        ([0, 1], [1, 0]),
        ([-1.1] * 2, [1.1] * 2),
        3.32,
        path_lower=[0],
    ),
    "flyer": Problem(
        7.910154646,
        flyer,
        lambda x: [0, *ca.vertsplit(x)],
        ([-10, -10, 90 * DEGREE, 0, 0, 0], [0] * 6),
        ([0] * 4, [0] * 4),
        ([0] * 4, [1000] * 4),
        12,
        path_lower=[-np.inf] * 2,
    ),
}


def solve(problem: Problem, intervals: int) -> float:
    """Builds and solves the program, and returns its cost, or NaN."""
    n, m, count = len(problem.states[0]), len(problem.controls[0]), ORDER * intervals
    nodes = ca.collocation_points(ORDER, "radau")
    slopes, _, weights = ca.collocation_coeff(nodes)
    shares = (np.arange(intervals)[:, None] + nodes).ravel() / intervals
    sizes = np.abs(problem.states).max(axis=0)
    sizes[sizes == 0] = 1

    x, u, t = ca.SX.sym("x", n), ca.SX.sym("u", m), ca.SX.sym("t")
    model = ca.Function("model", [x, u, t], [ca.vertcat(*problem.model(x * sizes, u, t))])
    states, controls, stretch = (
        ca.SX.sym("x", n, count),
        ca.SX.sym("u", m, count),
        ca.SX.sym("stretch"),
    )
    length = stretch * problem.final_time
    values = model.map(count)(states, controls, length * ca.DM(shares).T)
    with_start = ca.horzcat(problem.states[0] / sizes, states)
    changes = ca.horzcat(
        *[with_start[:, ORDER * k : ORDER * (k + 1) + 1] @ slopes for k in range(intervals)]
    )
    defects = length / intervals * ca.diag(ca.DM(1 / sizes)) @ values[:n, :] - changes
    end = problem.end(states[:, -1] * sizes)
    program = {
        "x": ca.vertcat(ca.vec(states), ca.vec(controls), stretch),
        "f": end[0] + length / intervals * values[n, :] @ ca.repmat(weights, intervals),
        "g": ca.vertcat(ca.vec(defects), *end[1:], ca.vec(values[n + 1 :, :])),
    }
    solver = ca.nlpsol(
        "solver", "ipopt", program, {"print_time": False, "ipopt": {"print_level": 0, "sb": "yes"}}
    )

    def line(ends: Line) -> np.ndarray:
        return np.outer(1 - shares, ends[0]) + np.outer(shares, ends[1])

    def bounds(side: int, last: float) -> np.ndarray:
        of_states = (problem.state_bounds or ([-np.inf] * n, [np.inf] * n))[side] / sizes
        return np.concatenate(
            [np.tile(of_states, count), np.tile(problem.control_bounds[side], count), [last]]
        )

    result = solver(
        x0=np.concatenate(
            [(line(problem.states) / sizes).ravel(), line(problem.controls).ravel(), [1]]
        ),
        lbx=bounds(0, 0 if problem.is_free else 1),
        ubx=bounds(1, np.inf if problem.is_free else 1),
        lbg=np.concatenate(
            [np.zeros(n * count + len(end) - 1), np.tile(problem.path_lower, count)]
        ),
        ubg=0,
    )
    return float(result["f"]) if solver.stats()["success"] else np.nan


def measure(name: str) -> None:
    problem = PROBLEMS[name]
    for intervals in MESHES:
        error = abs(solve(problem, intervals) / problem.optimum - 1)
        if error <= FOUR_DIGITS:
            seconds = []
            for _ in range(REPEATS):
                begin = time.process_time()
                solve(problem, intervals)
                seconds.append(time.process_time() - begin)
            print(f"{name},casadi,{min(seconds):.2e},{intervals},{error:.0e}", flush=True)
            return
    sys.exit(f"CasADi did not reach four digits on {name}")


if __name__ == "__main__":
    print("problem,solver,seconds,intervals,relative_error")
    for chosen in sys.argv[1:] or PROBLEMS:
        measure(chosen)
