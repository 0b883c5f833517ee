"""Tables solved as tables: as Markov chains on their states, which need no ridge."""
