"""A small application over tsindex: sites on a motorway, their readings, past jams and forecasts."""
