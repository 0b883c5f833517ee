"""The fixed points of the paper's algorithms, by dense textbook formulas. For problems without terminal states."""

import numpy as np


def softmax(values):
    odds = np.exp(values - values.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)


def fixed_point(problem, algorithm):
    """Weights and reward rate, by damped iteration on the policies; None if that does not settle."""
    states, actions = problem.n_states, problem.n_actions
    x = problem.feature_matrix(algorithm)
    x = x if isinstance(x, np.ndarray) else x.toarray()
    p, r = problem.transitions.toarray(), problem.rewards.ravel()
    ridge = 0 if algorithm.ridge == "auto" else algorithm.ridge
    w = np.zeros(x.shape[1])
    for _ in range(300):
        policy, behavior = problem.policy, problem.behavior
        if algorithm.control:
            q = (x @ w).reshape(states, actions)
            soft = softmax(q / algorithm.temperature)
            policy = soft if algorithm.soft else np.eye(actions)[q.argmax(axis=1)]
            behavior = (1 - algorithm.softmax_share) * behavior + algorithm.softmax_share * soft
        chain = np.einsum("sa,sat->st", behavior, p.reshape(states, actions, states))
        visits = np.linalg.lstsq(np.vstack([chain.T - np.eye(states), np.ones(states)]), np.eye(states + 1)[-1])[0]
        d = (visits[:, None] * behavior).ravel()
        after = p @ np.einsum("sa,sad->sd", policy, x.reshape(states, actions, -1))
        weighing = np.diag(d) - algorithm.differential * np.outer(d, d)
        a = x.T @ weighing @ (x - (1 if algorithm.differential else problem.discount) * after)
        b = x.T @ weighing @ r
        if algorithm.gradient:
            left = a.T @ np.linalg.inv(x.T @ weighing @ x)
            a, b = left @ a, left @ b
        solved = np.linalg.solve(a + ridge * np.eye(len(w)), b)
        if np.allclose(solved, w, rtol=1e-9, atol=0):
            return solved, d @ (r + after @ solved - x @ solved) if algorithm.differential else None
        w = solved if not algorithm.control else (w + solved) / 2
    return None
