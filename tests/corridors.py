"""A corridor of four cells in any space. Each step costs 1. Three to the right end it, and one to the left restarts."""

import gymnasium
import numpy as np
from gymnasium import spaces

LEFT, RIGHT, JUMP = 5, 6, 7
VIEWS = {
    "discrete": (spaces.Discrete(4, start=-2), lambda cell: cell - 2),
    "multi-discrete": (spaces.MultiDiscrete([2, 2], start=[3, -1]), lambda c: np.array([3 + c // 2, c % 2 - 1])),
    "binary": (spaces.MultiBinary(2), lambda cell: np.array(divmod(cell, 2), np.int8)),
    "unbounded": (spaces.Box(-np.inf, np.inf, (1,)), lambda cell: np.array([1000.0 * cell], np.float32)),
    "scalar": (spaces.Box(0, 3, ()), lambda cell: np.array(cell, np.float32)),
    "matrix": (spaces.Box(0, 1, (2, 2)), lambda cell: np.eye(4, dtype=np.float32)[cell].reshape(2, 2)),
    "grid": (spaces.Box(1, 4, (1,), np.int64), lambda cell: np.array([cell + 1])),
    "tuple": (spaces.Tuple([spaces.Discrete(2), spaces.Discrete(2, start=1)]), lambda c: (c // 2, c % 2 + 1)),
    "nested": (
        spaces.Dict(
            half=spaces.Discrete(2, start=9), rest=spaces.Tuple([spaces.Dict({"odd one": spaces.Box(0, 1, (2,))})])
        ),
        lambda c: {"half": 9 + c // 2, "rest": ({"odd one": np.full(2, c % 2, np.float32)},)},
    ),
}


class Corridor(gymnasium.Env):
    """With a `mask`, a third action jumps to the end at a cost of 9, and only the first cell allows it."""

    def __init__(self, view="discrete", mask=None, limit=20, fault=None):
        self.observation_space, self.view = VIEWS[view]
        self.action_space = spaces.Discrete(3 if mask else 2, start=LEFT)
        self.mask, self.limit, self.fault, self.taken = mask, limit, fault, 0
        if mask == "observation":
            self.observation_space = spaces.Dict(cell=self.observation_space, action_mask=spaces.MultiBinary(3))

    def show(self, cell):
        flags = np.array([cell < 3, cell < 3, cell == 0], np.int8)
        if self.mask == "observation":
            return {"cell": self.view(cell), "action_mask": flags}, {}
        return self.view(cell), {"action_mask": flags} if self.mask else {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell = self.time = 0
        return self.show(0)

    def step(self, action):
        assert action in (LEFT, RIGHT) or (action == JUMP and self.cell == 0)
        assert self.cell < 3
        self.cell = {LEFT: 0, RIGHT: self.cell + 1, JUMP: 3}[int(action)]
        self.time += 1
        self.taken += 1
        observation, info = self.show(self.cell)
        reward = -9 if action == JUMP else -1
        if self.fault and self.taken > 700:
            observation, reward = self.fault(observation, reward)
        return observation, reward, self.cell == 3, self.time == self.limit, info
