"""The closed loops of support/closed_loops.hpp in CasADi: RK4 multiple shooting, compiled, warm.

usage: mpc_casadi.py [fatrop | ipopt]...

It compiles in the current folder, and prints rows for the CSV of mpc.cpp.
"""

import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import casadi as ca
import numpy as np

ROUNDS = 5
SOLVERS: dict[str, dict[str, Any]] = {
    "fatrop": {
        "structure_detection": "auto",
        "fatrop": {"print_level": 0, "tol": 1e-6, "mu_init": 1e-4},
    },
    "ipopt": {
        "ipopt": {
            "print_level": 0,
            "sb": "yes",
            "tol": 1e-6,
            "mu_init": 1e-4,
            "warm_start_init_point": "yes",
        }
    },
}


@dataclass
class Loop:
    name: str
    slope: Callable[[Any, Any], Any]
    miss: Callable[[Any, Any], Any]  # of the position from its reference
    other_costs: Callable[[Any], Any]  # of the state
    effort: Callable[[Any], Any]
    start: list[float]
    bounds: list[tuple[float, float]]
    intervals: int
    sample: float
    steps: int
    soft: bool = False

    def tracking(self, x: Any, t: Any) -> Any:
        return 10 * ca.sumsqr(self.miss(x, t)) + self.other_costs(x)

    def rk4(self, x: Any, u: Any, h: float) -> Any:
        a = self.slope(x, u)
        b = self.slope(x + h / 2 * a, u)
        c = self.slope(x + h / 2 * b, u)
        return x + h / 6 * (a + 2 * b + 2 * c + self.slope(x + h * c, u))


def cart_pole(soft: bool) -> Loop:
    def slope(x: Any, u: Any) -> Any:
        s, c = -ca.sin(x[1]), -ca.cos(x[1])
        k = 1 + 0.3 * s * s
        push = 0.15 * s * x[3] ** 2 + u[0]
        return ca.vertcat(
            x[2], x[3], (push + 2.943 * c * s) / k, -(push * c + 12.753 * s) / (0.5 * k)
        )

    return Loop(
        name="soft" if soft else "free",
        slope=slope,
        miss=lambda x, t: x[0] - ca.sin(0.8 * t),
        other_costs=lambda x: 10 * x[1] ** 2 + 0.1 * ca.sumsqr(x[2:]),
        effort=lambda u: 0.01 * u[0] ** 2 + (1000 * u[1] ** 2 + 100 * u[1] if soft else 0),
        start=[0, 0.2, 0, 0],
        bounds=[(-10, 10), (0, np.inf)] if soft else [(-10, 10)],
        intervals=20,
        sample=0.05,
        steps=100,
        soft=soft,
    )


def quadrotor() -> Loop:
    def slope(x: Any, u: Any) -> Any:
        a, b, c, d, p, q, r = ca.vertsplit(x[6:])
        up = ca.vertcat(2 * (b * d + a * c), 2 * (c * d - a * b), 1 - 2 * (b * b + c * c))
        turn = ca.vertcat(
            -b * p - c * q - d * r,
            a * p + c * r - d * q,
            a * q + d * p - b * r,
            a * r + b * q - c * p,
        )
        spin = ca.vertcat(
            17 * (u[1] - u[3]) - q * r,
            17 * (u[2] - u[0]) + p * r,
            0.8 * (u[0] - u[1] + u[2] - u[3]),
        )
        return ca.vertcat(
            x[3:6], up * ca.sum1(u) - ca.vertcat(0, 0, 9.81) - 0.1 * x[3:6], turn / 2, spin
        )

    return Loop(
        name="quadrotor",
        slope=slope,
        miss=lambda x, t: x[:3] - ca.vertcat(2 * ca.sin(t), ca.sin(2 * t), 1),
        other_costs=lambda x: (
            0.1 * ca.sumsqr(x[3:6]) + ca.sumsqr(x[7:10]) + 0.05 * ca.sumsqr(x[10:])
        ),
        effort=lambda u: 0.1 * ca.sumsqr(u - 9.81 / 4),
        start=[0.0] * 6 + [1.0] + [0.0] * 6,
        bounds=[(0, 5)] * 4,
        intervals=50,
        sample=0.03,
        steps=200,
    )


def make_solver(loop: Loop, name: str) -> tuple[Any, dict[str, Any]]:
    """Returns the solver, whose parameters are the state and the time, and the limits to call it with."""
    n, h = len(loop.start), loop.sample
    given, x, u = ca.MX.sym("given", n + 1), ca.SX.sym("x", n), ca.SX.sym("u", len(loop.bounds))
    t = ca.SX.sym("t")
    stage = ca.Function(
        "stage", [x, u, t], [loop.rk4(x, u, h), loop.tracking(x, t), loop.effort(u)]
    )
    last = ca.Function("last", [x, t], [loop.tracking(x, t)])
    unknowns, rows, limits, equality, cost = [], [], [], [], 0
    x = ca.MX.sym("x", n)
    for k in range(loop.intervals):
        u, following = ca.MX.sym("u", len(loop.bounds)), ca.MX.sym("x", n)
        end, tracking, effort = stage(x, u, given[n] + h * k)
        unknowns += [x, u]
        limits += [(-np.inf, np.inf)] * n + loop.bounds
        rows += [following - end] + [x - given[:n]] * (k == 0)
        equality += [True] * (2 * n if k == 0 else n)
        cost += h * (tracking * (1 if k else 0.5) + effort)
        if loop.soft:
            rows += [x[0] - 0.8 - u[1], -0.8 - x[0] - u[1]]
            equality += [False] * 2
        x = following
    cost += (1 + h / 2) * last(x, given[n] + h * loop.intervals)
    lower, upper = zip(*limits + [(-np.inf, np.inf)] * n, strict=True)
    options: dict[str, Any] = {
        "print_time": False,
        "equality": equality,
        "jit": True,
        "jit_options": {"flags": ["-O2", "-march=native"]},
    }
    # A short program is written out as scalars. A long one calls the compiled code of one stage.
    options["expand"] = loop.intervals * n < 100
    program = {"x": ca.vertcat(*unknowns, x), "p": given, "f": cost, "g": ca.vertcat(*rows)}
    bounds = {"lbx": lower, "ubx": upper, "lbg": np.where(equality, 0, -np.inf), "ubg": 0}
    return ca.nlpsol("mpc", name, program, options | SOLVERS[name]), {
        key: ca.DM(bounds[key]) for key in bounds
    }


def closed_loop(loop: Loop, name: str) -> None:
    """Each step counts with its least time over several rounds."""
    begin = time.perf_counter()
    solver, bounds = make_solver(loop, name)
    set_up = time.perf_counter() - begin
    n, seconds = len(loop.start), np.full(loop.steps, np.inf)
    for _ in range(ROUNDS):
        state, failed, error = ca.DM(loop.start), 0, 0.0
        stage = loop.start + [
            (low + high) / 2 if high < np.inf else low for low, high in loop.bounds
        ]
        last = {"x": ca.DM(stage * loop.intervals + loop.start), "lam_x": 0, "lam_g": 0}
        for step in range(loop.steps):
            point = ca.vertcat(state, loop.sample * step)
            begin = time.process_time()
            last = solver(
                x0=last["x"], lam_x0=last["lam_x"], lam_g0=last["lam_g"], p=point, **bounds
            )
            seconds[step] = min(seconds[step], time.process_time() - begin)
            failed += not solver.stats()["success"]
            error += loop.sample * float(ca.sumsqr(loop.miss(state, loop.sample * step)))
            for _ in range(5):
                state = loop.rk4(state, last["x"][n : n + len(loop.bounds)], loop.sample / 5)
    times = f"{np.median(seconds):.3g},{max(seconds):.3g}"
    print(f"{loop.name},{name},{times},{failed},{error:.5f},{set_up:.3g}", flush=True)


if __name__ == "__main__":
    for case in (cart_pole(soft=False), cart_pole(soft=True), quadrotor()):
        for solver_name in sys.argv[1:] or ["fatrop"]:
            closed_loop(case, solver_name)
