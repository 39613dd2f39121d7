"""Multiple-kernel support vector machines: arrays in, arrays out."""

from actionfuse.kernels.blocks import reuse_kernels
from actionfuse.kernels.checks import check_solver
from actionfuse.kernels.classifier import MKLClassifier
from actionfuse.kernels.problem import MKLSolution
from actionfuse.kernels.solve import solve_mkl

__all__ = ["MKLClassifier", "MKLSolution", "check_solver", "reuse_kernels", "solve_mkl"]
