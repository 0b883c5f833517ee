"""Learning while acting in a Gymnasium environment."""
