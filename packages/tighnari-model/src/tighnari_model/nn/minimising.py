"""Minimising a smooth loss of a few tensors."""

from collections.abc import Callable
from contextlib import AbstractContextManager

import numpy as np
import torch
from torch import Tensor


def quiet_blas() -> AbstractContextManager:
    """A block for calls of `minimise`, in which SciPy's threads do not spin beside torch's."""
    import scipy.optimize  # noqa: F401
    from threadpoolctl import threadpool_limits

    return threadpool_limits(1, "blas")


def minimise(loss: Callable[[Tensor], Tensor], shape: tuple[int, ...], steps: int) -> Tensor:
    """The parameters of least `loss`, by L-BFGS from zeros. `torch.optim` would take seconds to import."""
    from scipy.optimize import minimize

    def tensor(flat: np.ndarray) -> Tensor:
        return torch.from_numpy(flat).float().view(shape)

    def value_and_slopes(flat: np.ndarray) -> tuple[float, np.ndarray]:
        parameters = tensor(flat).requires_grad_()
        value = loss(parameters)
        value.backward()
        assert parameters.grad is not None
        return value.item(), parameters.grad.double().numpy().ravel()

    options = {"maxiter": steps, "maxfun": steps + steps // 4, "ftol": 1e-7, "gtol": 1e-7}
    found = minimize(value_and_slopes, np.zeros(shape).ravel(), jac=True, method="L-BFGS-B", options=options)
    return tensor(found.x)
