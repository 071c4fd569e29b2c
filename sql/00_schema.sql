-- The files here run in name order, in a schema that the installer or CREATE EXTENSION has just made.

COMMENT ON SCHEMA tsindex IS 'Exact DTW search and Bayesian network forecasts over tables. Names that begin with _ are internal.';
