"""Learning a chain graph of series from their readings.

learning   reads a table, runs the search, and names the result; only this module knows of databases
graph      the result as users get it
search     the stages of the search, from screening to chain components
design     the readings, without their seasons, as the regressors that the search chooses among
scoring    the log predictive likelihood of a set of regressors
families   the candidate parents of one series, and the scores of their sets
orders     the best acyclic choice of one parent set for each series
ranking    the odds of every lagged edge, for data with too few times to settle on one graph
"""
