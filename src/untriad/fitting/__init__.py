"""From a log to action values: the features' two blocks, the solvers, the ridge, intervals and coverage."""
