"""The forecast baseline: a ridge VAR on residuals from a daily profile, fitted once on the rows before `start`."""

import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter1d

SLOTS = 288


def _profile(wide):
    """Each day's expected values, from earlier days of its type (Monday to Thursday, Friday, Saturday, Sunday)."""
    days = wide.to_numpy(float).reshape(-1, SLOTS, wide.shape[1])
    kinds = np.maximum(wide.index[::SLOTS].day_of_week - 3, 0)
    profile = np.empty_like(days)
    for day in range(len(days)):
        past = days[:day][kinds[:day] == kinds[day]]
        weight = 0.9 ** np.arange(len(past))[::-1, None, None] * np.isfinite(past)
        total, mass = (
            gaussian_filter1d(x.sum(0), 1.5, axis=0, mode="wrap") for x in (weight * np.nan_to_num(past), weight)
        )
        profile[day] = total / np.where(mass > 0, mass, np.nan)
    return pd.DataFrame(profile.reshape(wide.shape), wide.index, wide.columns)


def ridge_var(wide, start, horizon):
    """Forecasts made `horizon` steps ahead for `wide`: whole days of 5-minute rows, with a column a site."""
    forecast = _profile(wide)
    residual = wide - forecast
    known = residual.fillna(0)
    terms = [known.shift(lag) for lag in range(3)] + [known.ewm(alpha=0.1).mean()]
    x = np.hstack([term.shift(horizon).fillna(0) for term in terms])
    x /= np.maximum(x[wide.index < start].std(0), 1e-9)
    for site in wide:
        y = residual[site].to_numpy()
        forecast[site] += x @ _tuned_fit(x, y, np.flatnonzero((wide.index < start) & np.isfinite(y)))
    return forecast


def _tuned_fit(x, y, rows):
    def fit(rows, penalty):
        return np.linalg.solve(x[rows].T @ x[rows] + penalty * np.eye(x.shape[1]), x[rows].T @ y[rows])

    early, late = np.split(rows, [len(rows) * 3 // 4])
    penalty = min(10.0 ** np.arange(1, 5, 0.5), key=lambda p: np.abs(y[late] - x[late] @ fit(early, p)).mean())
    return fit(rows, penalty)
