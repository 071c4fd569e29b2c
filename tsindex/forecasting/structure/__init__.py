"""Learning a chain graph from arrays. `tsindex.forecasting.structure.learn.learn` is the way in."""
