"""CasADi's cvodes integrator, differentiated by CasADi."""

import itertools
import os
from typing import Any, TypeAlias

import casadi as ca
import numpy as np

import workloads
from harness import Choices, Evaluate, Method, Peer, SolverFailure, combinations, main
from workloads import Vector, Workload

BEST: Choices = {
    "lotka_volterra": [("forward/adams", 8.5)],
    "pleiades": [("adjoint/adams/polynomial/errcon/segments=50/jit", 10)],
    "glv": [("adjoint/adams/hermite/mx/jit", 6)],
    "robertson": [("forward/qr", 7.5)],
    "pollu": [("adjoint/qr/polynomial/atol=1e-2/segments=40", 7)],
    "brusselator": [("adjoint/mumps/hermite/segments=20", 9)],
}

# Compiling for every tolerance is slow, so "jit" is left out here; try it on the winners.
INTERPOLATION = ("hermite", "polynomial")
ADJOINT = INTERPOLATION, ("", "errcon")
STIFF_ATOL = ("", "atol=1e-2", "atol=1e-4")
CANDIDATES = {
    "lotka_volterra": combinations(["adjoint/adams"], *ADJOINT) + ["forward/adams"],
    "pleiades": combinations(["adjoint/adams"], *ADJOINT, ["segments=50", "segments=100"]),
    "glv": combinations(["adjoint/adams"], *ADJOINT, ["", "mx"]),
    "robertson": combinations(["adjoint/qr"], *ADJOINT, STIFF_ATOL)
    + combinations(["forward/qr"], STIFF_ATOL),
    "pollu": combinations(["adjoint/qr", "adjoint/csparse"], *ADJOINT, STIFF_ATOL, ["segments=40"])
    + combinations(["forward/qr", "forward/csparse"], STIFF_ATOL),
    "brusselator": combinations(["adjoint/mumps"], INTERPOLATION, ["segments=20"]),
}

Symbolic: TypeAlias = ca.SX | ca.MX


def right_hand_side(workload: Workload, x: Symbolic, p: Symbolic) -> Symbolic:
    match workload.name:
        case "lotka_volterra":
            return ca.vertcat(x[0] * (p[0] - p[1] * x[1]), x[1] * (p[3] * x[0] - p[2]))
        case "pleiades":
            positions, accelerations = ca.reshape(x[:14], 7, 2), type(x).zeros(7, 2)
            for i, j in itertools.combinations(range(7), 2):
                offset = positions[j, :] - positions[i, :]
                square = ca.sumsqr(offset)
                pull = offset * (1 / (square * ca.sqrt(square)))
                accelerations[i, :] += p[j] * pull
                accelerations[j, :] -= p[i] * pull
            return ca.vertcat(x[14:], ca.vec(accelerations))
        case "glv":
            n = workloads.GLV_SPECIES
            return x * (p[:n] + (x.T @ ca.reshape(p[n:], n, n)).T)  # reshape is column-major
        case "robertson" | "pollu":
            f = type(x).zeros(x.numel())
            for k, (_, reactants, products) in enumerate(workloads.NETWORKS[workload.name]):
                rate = p[k]
                for i in reactants:
                    rate = rate * x[i - 1]
                for i in set(reactants + products):
                    f[i - 1] += (products.count(i) - reactants.count(i)) * rate
            return f
        case "brusselator":
            side = workloads.BRUSSELATOR_SIDE
            grid = np.arange(2 * side**2).reshape(2, side, side)
            shifts = (np.roll(grid, shift, axis) for shift in (1, -1) for axis in (1, 2))
            neighbours = sum(x[indices.ravel().tolist()] for indices in shifts)
            (u, v), (a, b) = ca.vertsplit(x, side**2), ca.vertsplit(p, side**2)
            exchange = u * (u * v - b)
            coupling = workloads.BRUSSELATOR_DIFFUSION * side**2
            return coupling * (neighbours - 4 * x) + ca.vertcat(a - u + exchange, -exchange)
    raise ValueError(workload.name)


def integrator_options(method: Method, tolerance: float) -> dict[str, Any]:
    options: dict[str, Any] = {
        "reltol": tolerance,
        "abstol": tolerance * method.number("atol", 1),
        "max_num_steps": 200000,
        "steps_per_checkpoint": 3000,
        "interpolation_type": "polynomial" if "polynomial" in method else "hermite",
        "quad_err_con": "errcon" in method,
        "disable_internal_warnings": True,
    }
    match method.choice(["adams", "qr", "csparse", "mumps", "gmres"]):
        case "adams":
            options |= {
                "linear_multistep_method": "adams",
                "nonlinear_solver_iteration": "functional",
            }
        case "gmres":
            options |= {"newton_scheme": "gmres", "use_preconditioner": False, "max_krylov": 30}
        case direct:
            options["linear_solver"] = direct
    return options


def compiled(equations: dict[str, Symbolic]) -> dict[str, Symbolic]:
    """The same equations as a call to compiled code; CasADi compiles its derivatives too."""
    compiler = os.environ.get("CC", "gcc")
    flags = ["-O2", "-march=native", "-fno-math-errno"]
    options = {
        "jit": True,
        "compiler": "shell",
        "jit_options": {"compiler": compiler, "linker": compiler, "flags": flags},
    }
    outputs = [name for name in ("ode", "quad") if name in equations]
    function = ca.Function("equations", equations, ["x", "p"], outputs, options)
    inputs = {name: ca.MX.sym(name, equations[name].numel()) for name in ("x", "p")}
    return inputs | function(**inputs)


def output_grid(workload: Workload, method: Method) -> list[float]:
    """The output times, after unused ones if the method asks for segments.

    max_num_steps does not lift the limit on backward steps between two output times, so a long
    adjoint integration fails with CV_TOO_MUCH_WORK unless it is divided.
    """
    count, first = int(method.number("segments", 1)), workload.times[0]
    if workload.name in workloads.NETWORKS:  # their steps crowd near t = 0
        unused = np.geomspace(first * 1e-6, first, count)[:-1]
    else:
        unused = np.linspace(0, first, count + 1)[1:-1]
    return [*unused, *workload.times]


def objective(workload: Workload, method: Method, tolerance: float, p: ca.MX) -> ca.MX:
    x0, constants = (p[7:], p[:7]) if workload.name == "pleiades" else (workload.x0, p)
    symbol = ca.MX.sym if "mx" in method else ca.SX.sym
    x, q = symbol("x", workload.x0.size), symbol("p", constants.numel())
    equations = {"x": x, "p": q, "ode": right_hand_side(workload, x, q)}
    if workload.name == "glv":
        equations["quad"] = 0.5 * ca.sumsqr(x)
    if "jit" in method:
        equations = compiled(equations)
    options = integrator_options(method, tolerance)
    flow = ca.integrator("flow", "cvodes", equations, 0.0, output_grid(workload, method), options)
    solution = flow(x0=x0, p=constants)
    states = solution["xf"][:, -workload.times.size :]
    match workload.name:
        case "lotka_volterra":
            return 0.5 * ca.sumsqr(states - 1)
        case "pleiades":
            return 0.5 * ca.sumsqr(states[:14])
        case "glv":
            return solution["qf"][-1]
        case "brusselator":
            return 0.5 * ca.sumsqr(states)  # divided by n later, to keep the adjoint near one
    return ca.dot(ca.DM(workloads.OBSERVED_WEIGHTS[workload.name]), ca.sum2(states))


def prepare(workload: Workload, method: Method, tolerance: float) -> Evaluate:
    # Rate constants are differentiated relative to their size, so that one abstol suits all.
    scale = ca.DM(workload.error_weights)
    scaled = ca.MX.sym("p", workload.p.size)
    value = objective(workload, method, tolerance, scale * scaled)
    if method.choice(["adjoint", "forward"]) == "adjoint":
        gradient = ca.gradient(value, scaled)
    else:
        gradient = ca.jtimes(value, scaled, ca.MX(ca.DM(np.eye(workload.p.size)))).T
    weight = 1 / workload.x0.size if workload.name == "brusselator" else 1.0
    output = weight * ca.vertcat(value, gradient / scale)
    function = ca.Function("F", [scaled], [ca.densify(output)])

    argument, result = workload.p / workload.error_weights, np.zeros(1 + workload.p.size)
    buffer, call = function.buffer()

    def evaluate() -> Vector:
        buffer.set_arg(0, argument.data)
        buffer.set_res(0, result.data)
        try:
            call()
        except RuntimeError as error:
            raise SolverFailure(str(error).splitlines()[-1]) from error
        return result

    return evaluate


if __name__ == "__main__":
    os.chdir(os.environ["PEERS_BUILD"])  # jit writes into the working directory
    main(Peer("casadi", prepare, CANDIDATES, BEST))
