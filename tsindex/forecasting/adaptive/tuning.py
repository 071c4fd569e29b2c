"""The forecaster's constants, each with its reason.

A model stores this record at its first fit and keeps it, so a later release can change a default without changing
the meaning of what a stored model has learned. If you change a default, put the old value in `_FORMAT_1`.

Three kinds of number recur. A `gain` is the weight of the newest value in an exponential average, which therefore
remembers about 1 / gain steps. A `prior` is the scale-free prior variance of a coefficient on a standardised
regressor, so that 1 / 50 weighs as much as 50 readings. A `score` is an error divided by its standard deviation.
"""

from collections.abc import Mapping
from dataclasses import astuple, dataclass, fields
from typing import Any, Self, cast

import numpy as np


@dataclass(frozen=True)
class Tuning:
    # The shape of the seasonal profile.

    max_slots: int = 288
    """A day has at most this many slots, of five minutes each. Finer steps share slots, which bounds the state."""
    smoothing_seconds: float = 450.0
    """The width of the Gaussian kernel over neighbouring slots, which removes noise but keeps a rush hour's shape."""
    subhourly_decay: float = 0.94
    """The weight of each day in the profile, relative to the next. Short steps are noisy, so they average more days."""
    hourly_decay: float = 0.9
    """The same for steps from an hour up to a day."""
    daily_decay: float = 0.85
    """The same for each earlier week, where the steps are days."""
    yearly_decay: float = 0.7
    """The same for each earlier year, where the steps are weeks or months. Such series have few cycles to spare."""
    period_decay: float = 0.9
    """The same for each earlier cycle of a `period` that the user gave."""
    max_cycles_counted: int = 40
    """A slot's count of cycles stops here, because older cycles then weigh next to nothing."""
    max_dated_slots: int = 53
    """A profile of up to this many slots keeps the mean date of each, which the trend needs."""
    dated_sectors: int = 24
    """A longer profile keeps only this many dates, because neighbouring slots are seen on the same days."""
    profile_clip_score: float = 0.7
    """Beyond this score a residual counts half in the profile, so that one jam does not become the norm."""
    borrowed_weight: float = 0.2
    """The weight of an observation whose type of day has no profile yet, since its residual is not a typical one."""
    borrowed_inflation: float = 2.0
    """A direct forecast from such a profile gains up to this many times its variance."""

    # Times of day that have never had a reading.

    unseen_rate: float = 24.0
    """There the standard deviation grows by that of the profile this many times in a cycle: once an hour."""
    max_unseen: float = 3.0
    """It stops growing at this many times the profile's standard deviation."""
    min_unseen_share: float = 0.125
    """The hours seen may be flat by chance, so a non-negative series is taken to vary by this share of its level."""
    long_gap: float = 0.25
    """A gap shorter than this share of a cycle gets less variance in proportion, since less can happen in it."""

    # The trend.

    trend_days: float = 14.0
    """The memory of the slope for steps under a day. Two weeks hold each type of day at least twice."""
    trend_cycles: float = 5.0
    """The memory of the slope for a yearly season or a given `period`, in cycles."""
    min_trend_steps: float = 100.0
    """The slope remembers at least this many steps, below which it would be mostly noise."""
    trend_min_explained: float = 0.2
    """The slope is ignored until it explains this share of the residuals' variance, beyond what chance would."""
    trend_ramp: float = 0.3
    """It is used in full once it explains this much more."""

    # The running averages of each channel.

    level_gain: float = 0.1
    """The running level is the baseline where there is no profile, so it must follow the series closely."""
    long_mean_gain: float = 0.005
    """The long-run mean is the forecast to fall back on when the profile is only noise."""
    long_variance_gain: float = 0.001
    """The variance about that mean gives the series' usual range, and should span several days of short steps."""
    scale_gain: float = 0.001
    """The residuals' scale is the unit of the regressors, and must move more slowly than the coefficients do."""
    scale_clip_z2: float = 25.0
    """A squared residual counts as at most this many squared scales, so that one fault barely moves the scale."""
    scale_clip_after: int = 10
    """That clipping starts after this many readings, before which the scale is a guess."""
    scale_below_noise: float = 4.0
    """The scale is kept within this factor of the noise's standard deviation, in case the noise suddenly grows."""
    typical_level_gain: float = 0.0005
    """The typical level is the reference of the variance law, and should not move with the time of day."""
    fast_gain: float = 0.25
    """The fast average of residuals, a regressor that smooths the noise out of the last few."""
    slow_gain: float = 0.02
    """The slow average of residuals, a regressor that captures an unusually busy or quiet day."""
    imputed_clip_score: float = 3.0
    """A nowcast feeds on itself through the lags, so one that replaces a reading may not grow beyond this score."""
    imputed_decay: float = 0.98
    """It also decays towards the profile by this factor a step, so that a long silence ends on the profile."""
    predictor_decay: float = 0.8
    """A missing predictor has no model to nowcast it, so its residual simply decays by this factor."""

    # The regressors of the one-step model.

    own_lags: int = 3
    """How many of its own residuals a series is regressed on. The two averages stand for earlier ones."""
    max_neighbours: int = 8
    """How many neighbours a series has in each direction, which bounds the cost of a step at a hub."""
    predictor_hops: int = 2
    """Neighbours' predictors are used only this far away, because they are many and each adds little."""
    spline_reach: float = 2.5
    """A predictor's spline spans this many standard deviations either side of its mean, and is flat beyond."""
    clip_score: float = 20.0
    """Regressors and errors are clipped to this score, so that one fault cannot spread through the network."""

    # The priors of the one-step model. They are wide for what usually matters and tight for what seldom does.

    intercept_prior: float = 0.003
    """Residuals from the baseline average nearly zero."""
    pooled_profile_prior: float = 0.3
    """Many series do not differ by type of day, and are better served by the profile of all days."""
    unsmoothed_profile_prior: float = 0.02
    """Few series have real detail that the smoothing removes."""
    last_baseline_prior: float = 0.3
    """Where the profile is noise, its change since the last step should be undone."""
    mean_baseline_prior: float = 0.1
    """The same for its change from its recent average."""
    long_mean_prior: float = 0.1
    """The same for its distance from the long-run mean."""
    last_pooled_prior: float = 0.1
    """This moves the last residual to the profile of all days, to match `pooled_profile_prior`."""
    parent_prior: float = 1.0
    """A declared edge, in the same step or lagged, is expected to matter."""
    first_lag_prior: float = 1.0
    """A series' last residual may count for anything up to a random walk's coefficient of one."""
    later_lag_prior: float = 0.05
    fast_average_prior: float = 0.1
    slow_average_prior: float = 0.03
    predictor_prior: float = 0.05
    adjacent_lag_prior: float = 0.1
    """The last residual of a neighbour one hop away."""
    adjacent_average_prior: float = 0.05
    """The fast average of a neighbour one hop away."""
    distant_prior: float = 0.01
    """Any other regressor from a neighbour. There are many of them, and each adds little."""
    spline_prior: float = 0.01
    """A spline is a correction to a linear effect."""

    # The variance of the one-step model.

    min_dof: float = 3.0
    """A forecast has at least this many degrees of freedom, so that its variance exists."""
    min_noise: float = 1e-6
    """The noise's standard deviation is at least this share of the residuals' scale, so that S stays positive."""
    robust_after: int = 10
    """Until S has had this many updates, a large error is more likely news about S than an outlier."""
    mean_variance_gain: float = 0.003
    """The gain of long-run averages of squared errors."""
    mean_variance_start: float = 3.0
    """They start with this many times a plain mean's gain, so that the errors of a model that knew little fade."""
    inflation_rate: float = 0.03
    """How far one miss of the 95% interval raises the variance inflation."""
    min_inflation: float = 0.7
    """Normal errors need about this much inflation under the default Student-t."""
    max_inflation: float = 9.0
    """The inflation stops here, so that a run of faults is soon forgotten."""
    min_relative_level: float = 0.05
    """Below this share of its typical level, the variance law makes a series no quieter."""
    max_variance_law: float = 100.0
    """The variance law never multiplies the variance by more than this."""
    initial_power: float = 1.0
    """The variance starts proportional to the level, as that of a Poisson count is."""
    min_power: float = -3.0
    """A speed is noisier when it is low, which needs a negative power."""
    max_power: float = 2.0
    """A power of two is multiplicative noise."""
    power_discount: float = 0.998
    """The discount of the information about the power, which is a lasting property of a series."""
    power_prior_information: float = 5.0
    """This keeps the first steps of the power small."""
    power_clip_z2: float = 9.0
    """A squared standardised error counts as at most this much, so that an outlier does not set the power."""
    log_level_gain: float = 0.03
    """S follows changes of level slower than this gain, so only quicker ones are evidence about the power."""
    component_ridge: float = 1.001
    """A factor on the diagonal of a matrix-normal S. It keeps S of full rank in a group larger than its memory."""

    # The direct models of later steps.

    horizon_ratio: float = 2.5
    """Direct models are fitted at horizons about this factor apart, since coefficients change slowly with horizon."""
    min_direct_horizon: int = 5
    """They reach at least this far, so that there are two from which to extrapolate the variance."""
    max_direct_horizon: int = 2_016
    """They reach at most this far, which is a week of five-minute steps."""
    max_pending: int = 32
    """A direct model keeps at most this many forecasts awaiting their readings, which bounds the state."""
    direct_growth: float = 0.6
    """Direct models see fewer independent errors, so their coefficients drift by this share of the one-step rate."""
    overlap_power: float = 0.6
    """Errors h steps ahead overlap in time, and h to this power of them are taken to be worth one."""
    direct_inflation_rate: float = 0.05
    """Like `inflation_rate`, before it is divided by the overlap."""
    one_step_share: float = 0.25
    """A direct model starts by keeping this share of the one-step forecast."""
    shift_persistence: float = 8.0
    """A level shift of age a is expected to last h more steps with probability a ** 2 / (a ** 2 + this * h)."""
    link_prior: float = 0.3
    """The prior of the regression of a direct model's standardised error on a parent's."""
    link_discount: float = 0.997
    """The discount of that regression."""
    max_explained: float = 0.9999
    """The parents' errors explain at most this share of a direct forecast's variance, so some noise is left."""

    # The priors of the direct models, which are tighter because overlapping errors carry less information.

    direct_intercept_prior: float = 0.003
    direct_pooled_profile_prior: float = 0.01
    direct_unsmoothed_profile_prior: float = 0.005
    direct_last_baseline_prior: float = 0.03
    direct_mean_baseline_prior: float = 0.01
    direct_long_mean_prior: float = 0.002
    direct_one_step_prior: float = 0.1
    direct_parent_prior: float = 0.1
    direct_lag_prior: float = 0.02
    direct_fast_average_prior: float = 0.03
    direct_slow_average_prior: float = 0.02
    direct_predictor_prior: float = 0.003
    direct_neighbour_prior: float = 0.03

    # The monitor: outliers.

    monitor_after: int = 20
    """The monitor starts once S has had this many updates, and can be trusted as a yardstick."""
    absurd_score: float = 100.0
    """An error of this score is judged earlier, because it would spoil the scale and the profile for long."""
    absurd_after: int = 5
    """Even that needs this many readings."""
    zero_score: float = 2.5
    """A zero this far below its forecast is suspect, since failed sensors often report zero."""
    wild_score: float = 7.0
    """Any reading this far from its forecast is suspect."""
    suspect_steps: int = 2
    """Suspect readings are set aside for this many steps in a row. One more, and they are a change."""
    range_score: float = 4.0
    """A suspect reading within this many overall standard deviations of the long-run mean may be real, and is used."""
    fall_share: float = 0.34
    """For a fall in a non-negative series, the monitor's alternative is the loss of this share, as of a lane."""
    min_outlier_shift: float = 2.5
    """The alternative for an outlier is at least this many standard deviations away, which limits false alarms."""
    max_outlier_shift: float = 12.0
    """It is at most this far away, so that a large error is always signalled."""
    calm_outlier_shift: float = 8.0
    """It is this far away for a series that has long had no large error."""
    calm_updates: float = 400.0
    """This, divided by the number of updates, is added to that distance, since a young model's calm proves little."""
    worst_score_decay: float = 0.9995
    """The memory of the largest error, which tells a calm series from one with heavy tails."""
    calm_score: float = 4.0
    """A series is calm if that error is below this score."""
    collapse_share: float = 0.25
    """A reading below this share of its forecast is a collapse, which is believed at once if a neighbour has one."""

    # The monitor: lasting changes.

    change_shift: float = 2.0
    """The alternative for a change is a centre that has moved by this many standard deviations."""
    change_clip_score: float = 3.0
    """No reading gives more evidence of a change than one of this score, so that an outlier is not taken for one."""
    change_thresholds: float = 4.5
    """A change needs this many times the alert threshold, because errors are correlated in time."""
    run_error_gain: float = 0.5
    """The size of a change is estimated from the last few errors of its run."""
    shift_over_ratio: float = 3.0
    """A level shift is over when the error would be this many times smaller without it."""
    open_shift_score: float = 2.0
    """A change opens a level shift only beyond this many of the residuals' scale. Within it the lags cope."""
    close_shift_score: float = 0.5
    """A level shift is closed when it falls below this many of the residuals' scale."""
    shift_gain: float = 0.1
    """An open level shift is tracked as a local level with this gain."""
    alert_quiet_steps: float = 3.0
    """For this many steps an alert stands for further outliers at the series and its children."""
    change_quiet_steps: float = 12.0
    """The same for further changes."""
    worse_ratio: float = 1.5
    """A fall this many times worse is signalled even then."""

    # The monitor: frozen and silent sensors.

    frozen_evidence: float = 14.0
    """A run of equal readings is a frozen sensor when its log probability is below minus this: one in a million."""
    frozen_steps: int = 1_000
    """A run this long is taken to be the truth after all."""
    min_repeat_chance: float = 0.02
    """This is added to the observed chance of a repeat, so that it takes at least four repeats to signal."""
    repeat_gain: float = 0.01
    """The gain of that observed chance."""
    silent_steps: int = 6
    """A series is silent after this many steps without a reading."""
    silence_multiple: float = 3.0
    """It is allowed this many times its usual gap on top, so that a slow reporter is not always silent."""
    silence_gain: float = 0.02
    """The gain of that usual gap."""

    # Events.

    misjudged_score: float = 4.0
    """A reading this far from what an event predicts is treated as missing, so that a wrong guess does no harm."""
    firm_link: float = 0.2
    """From this standardised coefficient on, a series is taken to carry the same traffic as its parent."""
    max_effect_persistence: float = 0.99
    """An inherited effect keeps at most this share of itself from step to step, so that it always fades."""
    negligible_effect: float = 1e-9
    """An effect below this share of the residuals' scale becomes zero, so that the work of tracking it ends."""

    # The covariances between series.

    lookups_per_link: int = 64
    """In a mesh the covariances needed outgrow the series. Past this budget the most distant count as zero."""
    min_lookups: int = 2_000_000
    """This much is always allowed, so that all but very large graphs are exact."""

    @classmethod
    def from_json(cls, stored: Mapping[str, Any] | None) -> Self:
        """The constants of a stored model. A format 1 model stored none."""
        return cls(**(_FORMAT_1 | dict(stored or {})))

    def for_kernels(self) -> "Tuning":
        """The same attributes as a numpy record, which kernels pass to each other as a single pointer."""
        return cast(Tuning, np.array([astuple(self)], _RECORD)[0])


_RECORD = np.dtype((np.record, [(field.name, field.type) for field in fields(Tuning)]))

# The constants of format 1, wherever they differ from the defaults.
_FORMAT_1: dict[str, Any] = {}
