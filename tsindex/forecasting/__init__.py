"""Forecast models over tables: readings into buckets, refreshes with replay, forecasts, alerts and backtests."""
