"""Timing, error measurement and tolerance sweeps, the same for every peer."""

import argparse
import itertools
import math
import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from workloads import WORKLOADS, Vector, Workload

REQUIRED_ERROR = 1e-6
DIGITS = [k / 2 for k in range(6, 25)]  # tolerance = 10^-digits
REFERENCE = Path(__file__).resolve().parent.parent / "reference"


class SolverFailure(Exception):
    """The peer gave up on a setting."""


class Method:
    """A method name such as ``adjoint/bdf/atol=1e-4``: flags and key=value options."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._options = dict(word.partition("=")[::2] for word in name.split("/"))

    def __contains__(self, flag: str) -> bool:
        return flag in self._options

    def choice(self, flags: Sequence[str]) -> str:
        """The one of the flags that the name contains."""
        found = [flag for flag in flags if flag in self]
        if len(found) != 1:
            sys.exit(f"run: method {self.name} needs exactly one of {', '.join(flags)}")
        return found[0]

    def number(self, key: str, default: float) -> float:
        return float(self._options.get(key, default))


def combinations(*choices: Sequence[str]) -> list[str]:
    """Every method name made of one word from each choice; an empty word is left out."""
    return ["/".join(filter(None, words)) for words in itertools.product(*choices)]


# Computes F followed by the gradient (F alone for a `solve` method). This call is what is timed.
Evaluate = Callable[[], Vector]

# For each workload, (method, digits) pairs. A fixed-step workload ignores the digits.
Choices = Mapping[str, Sequence[tuple[str, float]]]


@dataclass(frozen=True)
class Peer:
    name: str
    prepare: Callable[[Workload, Method, float], Evaluate]  # (workload, method, tolerance)
    candidates: Mapping[str, Sequence[str]]  # the methods that --sweep tries
    best: Choices  # the best known settings


@dataclass(frozen=True)
class Measurement:
    label: str
    seconds: float
    error: float  # NaN where there is no gradient or no reference
    setup_seconds: float
    result: Vector


def gradient_error(workload: Workload, result: Vector) -> float:
    path = REFERENCE / f"{workload.reference_name}.txt"
    if result.size == 1 or not path.exists():
        return math.nan
    kept = slice(None, None, workload.reference_stride)
    weights, exact = workload.error_weights[kept], np.loadtxt(path)[1:]
    return float(
        np.linalg.norm(weights * (result[1:][kept] - exact)) / np.linalg.norm(weights * exact)
    )


def minimum_seconds(evaluate: Evaluate, budget: float) -> float:
    """The fastest of at least three calls, repeated until the budget is spent."""
    fastest, calls, deadline = math.inf, 0, time.perf_counter() + budget
    while calls < 3 or time.perf_counter() < deadline:
        start = time.perf_counter()
        evaluate()
        fastest = min(fastest, time.perf_counter() - start)
        calls += 1
    return fastest


def measure(
    peer: Peer, workload: Workload, method: str, digits: float, budget: float, strict: bool
) -> Measurement | None:
    """Times one setting. None if it fails or, when strict, misses the required error."""
    label = method if workload.fixed_step else f"{method}@{digits:g}"
    start = time.perf_counter()
    try:
        evaluate = peer.prepare(workload, Method(method), 10.0**-digits)
        result = np.array(evaluate(), dtype=np.float64)
        first_call = time.perf_counter() - start
        if not np.isfinite(result).all():
            raise SolverFailure("the result is not finite")
    except SolverFailure as failure:
        print(f"# {workload.name} {label}: {failure}", file=sys.stderr)
        return None
    error = gradient_error(workload, result)
    if strict and not workload.fixed_step and error > REQUIRED_ERROR:
        print(f"# {workload.name} {label}: error {error:.1e}", file=sys.stderr)
        return None
    seconds = minimum_seconds(evaluate, budget)
    return Measurement(label, seconds, error, max(first_call - seconds, 0.0), result)


def accurate_runs(
    peer: Peer, workload: Workload, method: str, loosest: float, budget: float
) -> Iterator[Measurement]:
    """The runs that reach the required error, from the loosest tolerance to the tightest."""
    ladder = [loosest] + ([] if workload.fixed_step else [d for d in DIGITS if d > loosest])
    for digits in ladder:
        if run := measure(peer, workload, method, digits, budget, strict=True):
            yield run


def runs(peer: Peer, workload: Workload, args: argparse.Namespace) -> Iterator[Measurement | None]:
    if args.method and args.digits is not None:
        yield measure(peer, workload, args.method, args.digits, args.budget, strict=False)
    elif args.method or args.sweep:
        for method in [args.method] if args.method else peer.candidates[workload.name]:
            accurate = accurate_runs(peer, workload, method, args.loosest, args.budget)
            yield min(itertools.islice(accurate, 2), key=lambda run: run.seconds, default=None)
    else:
        # Rounding differs between machines, so a stored tolerance is tightened if it misses.
        for method, digits in peer.best[workload.name]:
            if "solve" not in Method(method) or args.solve:
                yield next(accurate_runs(peer, workload, method, digits, args.budget), None)


def main(peer: Peer) -> None:
    parser = argparse.ArgumentParser(prog="run")
    parser.add_argument("workloads", nargs="*")
    parser.add_argument("--solve", action="store_true")
    parser.add_argument("--sweep", action="store_true")
    parser.add_argument("--method")
    parser.add_argument("--digits", type=float)
    parser.add_argument("--loosest", type=float, default=DIGITS[0])
    parser.add_argument("--budget", type=float, default=0.5)
    parser.add_argument("--save", type=Path)
    args = parser.parse_intermixed_args()
    if unknown := [name for name in args.workloads if name not in WORKLOADS]:
        parser.error(f"unknown workload {unknown[0]}; choose from {', '.join(WORKLOADS)}")
    if args.digits is not None and not args.method:
        parser.error("--digits needs --method")
    if args.save and args.digits is None:
        parser.error("--save needs --method and --digits")

    # Native libraries (MUMPS, for one) write to standard output; keep that out of the CSV.
    csv = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())

    missed = False
    for name in args.workloads or peer.best:
        if name not in (peer.candidates if args.method or args.sweep else peer.best):
            print(f"# {peer.name} does not run {name}", file=sys.stderr)
            continue
        for run in runs(peer, WORKLOADS[name], args):
            if run is None:
                missed = True
                continue
            numbers = f"{run.seconds:.3e},{run.error:.1e},{run.setup_seconds:.1e}"
            print(f"{name},{peer.name},{run.label},{numbers}", file=csv, flush=True)
            if args.save:
                args.save.mkdir(parents=True, exist_ok=True)
                kept = run.result[1 :: WORKLOADS[name].reference_stride]
                np.savetxt(args.save / f"{name}.txt", np.append(run.result[0], kept), fmt="%.16e")
    sys.exit(1 if missed and not args.sweep else 0)
