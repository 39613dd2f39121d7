"""The cutting-plane LP, for HiGHS or Mosek: minimise x[-1] subject to rows @ x <= limits and 0 <= x[:-1] <= 1."""

from typing import Any

import numpy as np
from scipy.optimize import linprog


def solve_with_highs(rows: np.ndarray, limits: np.ndarray) -> np.ndarray:
    count = rows.shape[1] - 1
    result = linprog(np.r_[np.zeros(count), 1.0], rows, limits, bounds=[(0, 1)] * count + [(None, None)])
    if not result.success:
        raise RuntimeError(f"HiGHS did not solve the linear program: {result.message}")
    return result.x


def solve_with_mosek(rows: np.ndarray, limits: np.ndarray) -> np.ndarray:
    import mosek

    with mosek_task(rows, limits) as task:
        task.optimize()
        status = task.getsolsta(mosek.soltype.bas)
        if status != mosek.solsta.optimal:
            raise RuntimeError(f"Mosek did not solve the linear program: {status}")
        return np.array(task.getxx(mosek.soltype.bas))


def mosek_task(rows: np.ndarray, limits: np.ndarray) -> Any:
    import mosek

    count = rows.shape[1] - 1
    task = mosek.Task()
    task.appendvars(count + 1)
    task.putvarboundsliceconst(0, count, mosek.boundkey.ra, 0.0, 1.0)
    task.putvarbound(count, mosek.boundkey.fr, -np.inf, np.inf)
    task.appendcons(len(rows))
    for position, (row, limit) in enumerate(zip(rows, limits, strict=True)):
        task.putarow(position, list(range(count + 1)), row.tolist())
        task.putconbound(position, mosek.boundkey.up, -np.inf, float(limit))
    task.putcj(count, 1.0)
    task.putobjsense(mosek.objsense.minimize)
    return task


def check_mosek() -> None:
    """Mosek imports without a licence and only complains when it solves, so solve something."""
    try:
        import mosek
    except ImportError as error:
        raise ValueError("lp='mosek' needs Mosek: pip install mosek, or use lp='highs'.") from error
    try:
        solve_with_mosek(np.array([[-1.0, -1.0]]), np.array([0.0]))
    except mosek.Error as error:
        raise ValueError(
            "lp='mosek' needs a valid Mosek licence: put it at ~/mosek/mosek.lic, name it in MOSEKLM_LICENSE_FILE, "
            f"or use lp='highs', which needs none. Mosek said: {error}"
        ) from error


LP_SOLVERS = {"highs": solve_with_highs, "mosek": solve_with_mosek}
