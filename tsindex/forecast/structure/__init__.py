"""Learning a chain graph from arrays. `tsindex.forecast.structure.learn.learn` is the way in."""
