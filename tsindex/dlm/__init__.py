"""West and Harrison's dynamic linear models, on arrays, with your own design, evolution, priors and discounts.

`DLM` is one series, `MatrixDLM` is several that share their regressors, and `MDM` and `DCGM` join them along a graph.
They run on the same compiled filter as stored models do. docs/dlm.md has the equations.
"""

from tsindex.dlm.graphs import DCGM, MDM, GraphFit, JointMoments
from tsindex.dlm.models import DLM, DLMFit, MatrixDLM, Prediction

__all__ = ["DCGM", "DLM", "MDM", "DLMFit", "GraphFit", "JointMoments", "MatrixDLM", "Prediction"]
