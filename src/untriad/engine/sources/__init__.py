"""Sources hand the step its transitions. Each has `begin`, `draw`, `count_next` and `allowed`."""
