"""Learning as the data arrives: `Learner` and `train`."""
