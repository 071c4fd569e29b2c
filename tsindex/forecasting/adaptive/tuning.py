"""The forecaster's constants, each with its reason.

A model stores this record at its first fit and keeps it, so a later release can change a default without changing
the meaning of what a stored model has learned. If you change a default, put the old value in `_FORMAT_1`. Never
rename or remove a constant that a release has stored, unless `from_json` converts it.

Three kinds of number recur. A `gain` is the weight of the newest value in an exponential average, which therefore
remembers about 1 / gain steps. A `prior` is the scale-free prior variance of a coefficient on a standardised
regressor, so that 1 / 50 weighs as much as 50 readings. A `score` is an error divided by its standard deviation.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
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
    borrowed_score: float = 3.0
    """A new type of day may differ from such a profile by this many of the profile's own standard deviations."""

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
    far_margin: float = 2.5
    """Past the last of them, the residuals are taken to swing so far as their squared scale exceeds this many S."""
    far_excess: float = 6.0
    """S then rises to this many times the excess, since the baseline itself falls further behind such swings."""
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
    max_suspect_parts: int = 96
    """To find suspect readings that recur, a cycle is cut into at most this many parts, which bounds the state."""
    foreseen_score: float = 1.0
    """A reading may be judged by the average only if that lies this far from the network model's forecast."""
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
    """An error this many times as large, in either direction, is signalled even then."""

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

    # Breaks: readings so far from the baseline that learning from them would spoil a series for months.

    break_score: float = 12.0
    """A break starts at this many of the residuals' scale, which jams and spikes seldom reach."""
    surprising_break_score: float = 3.0
    """Unless steps are short this is enough, since a change would take many cycles to unlearn ..."""
    surprise_score: float = 3.5
    """... if the jump is a forecast error of this score as well ..."""
    calm_worst_score: float = 6.0
    """... and the series' largest recent error is below this score."""
    short_step_seconds: float = 1800.0
    """Steps are short if they are less than this, because a jam can then outlast `break_steps`."""
    break_share: float = 0.9
    """At short steps a break must also be absurd, or this share of the baseline."""
    break_hold_share: float = 0.5
    """It goes on while readings stay beyond this share of that distance."""
    break_doubt_score: float = 2.0
    """Nearer than that, it ends only if the baseline fits a reading better than the break does, by about this score."""
    affine_penalty: float = 1.0
    """A break changes both unit and origin only if that fits better by this deviance for each of `break_steps`."""
    misfit_tails: float = 2.0
    """A misfit costs about its logarithm beyond this many variances, since the readings may also have been unusual."""
    provisional_steps: int = 3
    """After this many different readings, forecasts suppose that the likeliest change will last."""
    break_fall_share: float = 0.25
    """A noisy series may shrink a lot within its scale, so a new low below this share of the baseline is a break."""
    break_steps: int = 12
    """A break with this many different readings can last. They measure its size to about a third of the noise."""
    burst_margin: float = 2.0
    """A break must also be this many times recent bursts, so that bursts that recur become ordinary and are learned."""
    burst_growth: float = 4.0
    """One burst counts as at most this many times the threshold that it passed."""
    burst_gain: float = 0.002
    """Bursts are forgotten at this rate, or at the trend's if that is slower, so that weekly ones are remembered."""
    unfamiliar_break: float = 30.0
    """In a season that has not been seen, a break must be this many times the size of the series."""
    smallest_growth: float = 1.002
    """The smallest magnitude seen grows by this factor a step, so that it follows a growing series."""
    youth_moves: int = 40
    """A wild reading among this many first changes of value sets the scale, so a young series may be started again."""
    youth_ratio: float = 50.0
    """That happens when its changes are this many times smaller than its scale ..."""
    youth_steps: int = 5
    """... this many times in a row."""
    recentre_after: int = 8
    """After this many readings the offset moves from the first of them to their mean, so that none is kept verbatim."""

    # Evidence about the values that a series can take.

    floor_evidence: float = 6.0
    """The log Bayes factor for a floor at zero. A series that falls steadily towards zero gathers about 2."""
    count_dispersion: float = 0.3
    """Whole numbers are taken for counts if their noise's variance is this share of their mean. A Poisson's is 1."""
    small_count: float = 10.0
    """Counts with a mean below this get negative binomial forecasts. Larger ones are nearly continuous."""
    count_gain: float = 0.01
    """The gain of that mean and that variance."""
    rare_returns: float = 0.04
    """Negative counts that add up to less than this a step may be left outside a negative binomial's interval."""

    # What a series' zeros mean.

    stopped_ratio: float = 2.0
    """A run of zeros this many times as long as any before it means that the series has stopped."""
    stopped_alert_ratio: float = 3.0
    """One this many times as long raises an alert. After ten runs, one in 300 is so long by chance."""
    missed_seasons: float = 2.0
    """Unexpected zeros are remembered for about this many seasons, so that those which come each week are learned."""
    closed_share: float = 0.01
    """A zero is taken for a closed time if the profile there is below this share of the typical level."""
    min_zero_share: float = 0.3
    """A series is intermittent if this share of its readings are zero ..."""
    min_onsets: float = 1.5
    """... and it has lately left zero unexpectedly more than this many times."""
    onset_gain: float = 0.001
    """Both are forgotten at this rate, which must average many of the series' spells at zero."""
    max_onset_ratio: float = 10.0
    """Its readings are then no news, up to this many times their usual size on leaving zero."""
    busy_share: float = 0.9
    """But a time is busy if its profile is above this share of its usual positive reading ..."""
    max_busy_zero_share: float = 0.15
    """... and the readings at busy times are monitored as usual, unless this share of them are zero."""

    # Models without a baseline.

    vague_prior: float = 1e8
    """Their coefficients are in the data's own terms, so the prior says as little as double precision allows."""

    # The structural DLMs. Variances are relative to the observation variance, and `drift` is an evolution variance.
    # A variant is (level drift, slope prior, autoregression drift, factor on seasonal priors, seasonal drift).

    short_variants: Sequence[Sequence[float]] = (
        (0.3, 0.005, 0.5, 0.5, 2e-3),
        (5.0, 0.5, 0.0, 50.0, 1e-2),
        (0.02, 3e-4, 0.0, 0.1, 3e-4),
    )
    """For weeks, months or plain steps: a wandering level, a random walk with a strong season, noise about a line."""
    daily_variant: Sequence[float] = (0.01, 1e-5, 0.5, 1.0, 1e-4)
    """Daily DLMs are large, so there is one variant. Their accuracy changes little within a factor of five of these."""
    daily_growth_prior: float = 0.01
    """Added to the slope's prior in the multiplicative daily DLM, the only member that can follow compound growth."""
    intraday_variant: Sequence[float] = (0.01, 0.0, 1.0, 1.0, 1e-4)
    """The same for hours. The drifts are scaled to other steps."""
    structural_cells: int = 700
    """The variants of one transform may have this many cells of covariance between them, which bounds the state."""
    autoregression: float = 0.6
    """The coefficient of the AR(1) component, which takes up disturbances that pass in a few steps."""
    level_prior: float = 100.0
    """The level starts at the first reading, which says little about it until the seasons are known."""
    weekday_prior: float = 10.0
    """Weekdays and hours of the day often differ by far more than the noise."""
    harmonic_decay: float = 1.5
    """The prior of the k-th harmonic is k to minus this power, since most seasons are smooth."""
    yearly_harmonics: int = 10
    """These resolve about two and a half weeks."""
    daily_harmonics: int = 4
    """Below a day the seasonal lags supply the detail, so few harmonics are needed."""
    holiday_prior: float = 10.0
    """A holiday on a working day can differ as much as a weekend does. This also serves for `HOLIDAY_SHARE`."""
    beside_holiday_prior: float = 1.0
    """The day before or after a holiday, or a holiday on a weekend."""
    own_holiday_prior: float = 3.0
    """Each holiday also has a correction of its own, with this prior ..."""
    min_own_holiday_variance: float = 0.33
    """... and never less variance than this, so that it ends up averaging about four years."""
    structural_dof: float = 6.0
    """Their errors are Student-t with these degrees of freedom, so that spikes move them little."""
    structural_variance_gain: float = 0.01
    """Their S only sets those robust weights, so it can move slowly."""
    change_variance: float = 0.02
    """After a change, the level's variance grows by this share of the squared error. More would chase spikes."""
    new_weekday_prior: float = 100.0
    """When a weekday has changed for good, its effect gains this much variance, so that its past counts for nothing."""
    long_horizon_days: float = 7.0
    """Steps under a day get a yearly season from this horizon on. Before that, recent days already show it."""

    # Regressors that are known ahead.

    known_prior: float = 5.0
    """The prior of each basis function of a standardised known regressor, which the user expects to matter."""
    known_after: int = 8
    """A regressor's unit is fixed once it has varied and has this many values."""
    known_gain: float = 1e-4
    """Its mean and variance place the hinges, which should span the year and then stay put."""
    known_clip_score: float = 30.0
    """Its values are clipped to this score, which limits the harm of a sentinel."""
    hinge_spacing: float = 0.7
    """The four hinges are this many standard deviations apart, and the second is at the mean."""
    rare_known_score: float = 2.5
    """A value beyond this score is rare, so a large error that comes with it is taken to be its effect."""
    clear_effect_score: float = 3.0
    """A flag whose effect is positive by this score is no closure, so it does not explain a zero."""
    known_fast_hours: float = 6.0
    """Smoothed copies give a regressor a delayed effect, as a building's heat does. This is the quick one's memory."""
    known_slow_hours: float = 33.0
    """The slow one's memory. Steps of a day or more have only one copy, with a gain of a half."""
    max_interacting: int = 2
    """Up to this many known regressors have effects that vary over the day, which triples their columns."""

    # The regressions on seasonal lags.

    min_lag_period: int = 14
    """A given `period` shorter than this is left to the structural DLMs, whose harmonics then span it exactly."""
    max_weekly_slots: int = 96
    """A day of up to this many slots has a table of the whole week. Finer ones have a table of the hour instead."""
    table_gains: Sequence[float] = (1.0, 0.25, 0.3, 0.4)
    """The gains of the tables: the last cycle, its average, that by working day and day off, and that by weekday."""
    hour_table_gain: float = 0.1
    """The gain of the table of the hour, which finds jobs that run on the clock."""
    lag_prior: float = 0.03
    """The prior variance of a coefficient. The regressors are differences in the target's own units."""
    last_table_prior: float = 1.0
    """The same for the table of the week or the hour. No other knows its pattern, so it may need all the weight."""
    lag_persistence: float = 0.5
    """The prior mean of the share of the last residual that lasts."""
    lag_discount: float = 0.9995
    lag_fast_gain: float = 0.2
    lag_slow_gain: float = 0.04
    lag_variance_gain: float = 0.02
    spread_gain: float = 0.1
    """The gain of each slot's spread, which is nothing at night for sunshine and largest at a rush hour for traffic."""
    amplitude_gain: float = 0.3
    """The sizes of the season and of the noise are averaged with this gain for a whole cycle."""
    lag_smoothing: float = 0.1
    """Errors are weighted by 1 / sqrt(this + z2). That is a smoothed absolute loss, so the forecast is a median."""
    lag_missing_decay: float = 0.9
    """While readings are missing, the last residual decays towards its slow average by this factor."""
    lag_drift_decay: float = 0.999
    """That average carries a trend through a gap, and decays by this factor so that a long silence ends level."""

    # The same date in earlier years.

    anniversary_level_gain: float = 0.02
    """The daily gain of the level that departures are measured from. It must be slow beside a rush of some weeks."""
    anniversary_clip: float = 1.2
    """A reading moves that level as if it were at most this many of the residuals' scale away."""
    anniversary_excess_gain: float = 0.1
    """The gain of this year's excess over earlier years, which makes up for that level's lag."""
    max_anniversary_misfit: float = 5.0
    """If its latest errors average this many of that scale, as under a steep trend, the member has lost the series."""
    closed_day_share: float = 0.25
    """A day of the week or a holiday that is usually below this share of the level counts as closed."""
    anniversary_score: float = 0.5
    """A forecast that lies this many of the residuals' scale from the average counts half, since it is noisy."""
    anniversary_evidence: float = 1.0
    """It is used from this log Bayes factor over the average at its time of year, and in full from twice this."""
    max_anniversary_evidence: float = 6.0
    """The evidence stops here, so that a feature which fails to come is given up within days."""
    anniversary_forgetting: float = 0.3
    """The evidence decays at this rate a year."""

    # A series with an off season.

    off_season_days: float = 28.0
    """A series that has come back from this many days of zeros may have an off season."""
    late_season_days: float = 14.0
    """Its season has failed to come once its zeros have lasted this much longer than ever before."""
    off_season_advantage: float = 0.005
    """Earlier years are used once they save this many of the series' deviations a step, and in full from twice this."""
    off_season_ratio_gain: float = 0.05
    """The daily gain of the running means that give this year's ratio to earlier years."""
    off_season_weekday_gain: float = 0.01
    """The gain of each weekday's mean. It must remember the last season."""

    # The long autoregression.

    lattice_lags: int = 32
    """It follows cycles of up to about this many steps closely, and smooth ones of any length."""
    lattice_gain: float = 0.002
    """The gain of its coefficients."""
    slow_mean_gain: float = 0.002
    """The gain of the mean that it returns to, which must average many cycles."""
    lattice_shrinkage: float = 0.5
    """A coefficient is halved if its squared t statistic is this small, since a short series fills many by chance."""

    # The neural networks that pools of neighbours share.

    min_pool: int = 8
    """A smaller set of neighbours has too few examples to repay the storage of a perceptron."""
    max_pooled_neighbours: int = 24
    """A series averages over at most this many neighbours, which bounds the cost of a step at a hub."""
    pooled_examples: int = 3
    """Each reading pays for training on this many examples. More take longer, and begin to overfit a week."""
    pooled_batch: int = 128
    """The number of examples in one update of the weights."""
    pooled_after: int = 500
    """A pool makes no forecasts until it has had this many updates. Before that it does harm on random walks."""
    pooled_rate: float = 0.003
    """AdamW's learning rate ..."""
    pooled_weight_decay: float = 0.05
    """... and its weight decay."""
    pooled_average_gain: float = 0.005
    """The gain of the average of the weights, which makes the forecasts ..."""
    young_average_share: float = 0.1
    """... though it remembers no more than this share of all the updates so far."""
    max_pooled_input: float = 10.0
    """Inputs are cut at this many units."""
    pooled_level_share: float = 0.2
    """A series' unit is this share of its level, so that like sensors have like units even if one has been calm ..."""
    max_pooled_unit: float = 10.0
    """... but it lies between one and this many of its mean deviations."""
    attention_rate: float = 1.0
    """The learning rate of the log weights by which a series averages its neighbours."""
    attention_decay: float = 0.0001
    """They shrink towards equal weights, because a neighbour with next to no weight could never regain it."""

    # Averaging the members.

    averaging_after: int = 3
    """The members start after this many readings, from which they take their origin and unit."""
    short_window: int = 5
    """The two running medians take this many readings ..."""
    long_window: int = 15
    """... and this many. They suit series that rest at one level between bursts."""
    running_mean_gain: float = 0.1
    """The running mean is the discounted gamma-Poisson level for counts."""
    running_mean_ratio: float = 4.0
    """A steady rate needs many events, so a small count has slower ones too, each with this many times the memory."""
    slower_mean_prior: float = 0.5
    """Each has this share of the prior weight of the one before, since few readings cannot show that a rate lasts."""
    max_member_pending: int = 7
    """At most this many forecasts of one horizon await scoring, since those that overlap say much the same."""
    loss_steps: float = 400.0
    """The memory of the members' losses, in steps."""
    max_loss_gain: float = 0.02
    """A far horizon, which is seldom scored, still remembers about fifty errors."""
    loss_unit_gain: float = 0.005
    """Losses are measured in units of a recent loss, so that neither a noisy spell nor the start dominates."""
    max_loss: float = 10.0
    """One loss counts as at most this many of those units."""
    sharpness: float = 1.0
    """A member's log weight falls by this times its relative excess loss, times the root of the steps remembered."""
    all_horizons_share: float = 0.5
    """This share of a member's loss at one horizon is its mean loss over all horizons, which is less noisy."""
    spot_check_caution: float = 10.0
    """After this many spot checks, they count as half a horizon in that mean."""
    network_prior: float = 2.0
    """The prior weight of the network model, where most others have 1. It draws on other series."""
    pooled_prior: float = 2.0
    """The prior weight of a pool's neural network, which does too."""
    lattice_prior: float = 0.5
    """The prior weight of the long autoregression. Where it helps, it is so much the best that this hardly matters."""
    simple_prior: float = 0.15
    """The prior weight of the running mean and medians, which have no season or trend."""
    last_reading_prior: float = 0.5
    """The prior weight of the last reading. Nothing beats it on a random walk, but by too little to show quickly."""
    blind_share: float = 0.02
    """On a holiday or with a rare known value, members that have no term for it keep this share of their weight."""
    count_mean_prior: float = 10.0
    """The prior weight of the running mean for small counts, which seldom have enough events to show more."""
    dispersion_caution: float = 20.0
    """A few events understate a count's variance, so it is doubled at first, and raised by half at this many steps."""
    trimmed_share: float = 0.2
    """This share of the weight is trimmed from each end of the members' forecasts, so that a wild one does no harm."""
    plausible_ratio: float = 4.0
    """A forecast is used only up to this, plus its horizon, times the size of the series' large readings."""
    far_sharpness: float = 3.0
    """Past the scored horizons, a member's say in the spread is its prior over this power of its loss."""
    far_spread: float = 2.0
    """The members share some of their errors, so the spread gains this many times their mean distance apart."""
    probation_steps: int = 64
    """Members that join an older network model, as after an upgrade, get no weight for this many steps."""
    tail_rate: float = 0.07
    """How far one miss moves that side of the interval."""
    first_holiday_spread: float = 1.5
    """Holidays are few and differ from each other, so their intervals start this many times as wide ..."""
    holiday_tail_rate: float = 0.15
    """... and one miss moves them this far."""
    ratio_caution: float = 8.0
    """The weights flatter the average at first, so after this many independent errors it narrows only half as far."""
    short_history_steps: float = 5.0
    """Few readings understate the errors to come. After n, intervals are about 1 + this / n times as wide ..."""
    short_history_power: float = 0.25
    """... and that excess grows with this power of the horizon."""
    max_tail_factor: float = 20.0
    """Each side of an interval stays within this factor of the network model's."""
    bias_gain: float = 0.001
    """The gain of the average error, by which the mean differs from the median."""
    bias_significance: float = 6.0
    """That difference is used only so far as its squared t statistic exceeds this."""

    @classmethod
    def from_json(cls, stored: Mapping[str, Any] | None) -> Self:
        """The constants of a stored model. A format 1 model stored none."""
        return cls(**{name: _frozen(value) for name, value in (_FORMAT_1 | dict(stored or {})).items()})

    def for_kernels(self) -> "Tuning":
        """The scalar attributes as a numpy record, which kernels pass to each other as a single pointer."""
        return cast(Tuning, np.array([tuple(getattr(self, name) for name in _SCALARS)], _RECORD)[0])


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value


_SCALARS = {field.name: field.type for field in fields(Tuning) if field.type in (int, float)}
_RECORD = np.dtype((np.record, list(_SCALARS.items())))

# The constants of format 1, wherever they differ from the defaults.
_FORMAT_1: dict[str, Any] = {}
