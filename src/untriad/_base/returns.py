"""The bound on values that the rewards allow. It is plain arithmetic, so that the compiled engine can inline it."""


def return_of(reward: float, fading: float, longest: float) -> float:
    """What `reward` at every step adds up to, if each step counts for the share `fading` less than the last.

    With a discount, `fading` is 1 − γ. Where nothing fades, `longest` steps stand in for the horizon.
    """
    return reward * (1.0 / fading if fading > 0.0 else longest)
