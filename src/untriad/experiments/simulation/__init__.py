"""Running an algorithm on a finite problem."""
