"""The environment that a name or an object stands for."""

import difflib
import os
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import gymnasium
from gymnasium.vector import VectorEnv

from untriad._base.errors import InputError
from untriad.environments import FiniteEnvironment, as_environment
from untriad.problems import BUILT_IN, Problem


@contextmanager
def opened(source: Any) -> Iterator[Any]:
    """The environment. One that is made here is closed afterwards, and the user's own is left open."""
    if isinstance(source, gymnasium.Env | VectorEnv):
        yield source
    else:
        with closing(_make(source)) as env:
            yield env


def _make(source: Any) -> gymnasium.Env[Any, Any]:
    if isinstance(source, Problem | Mapping | os.PathLike):
        return as_environment(source)
    if not isinstance(source, str):
        raise InputError(f"Give an id, a Gymnasium environment or a finite problem, not {source!r:.100}.")
    if source in BUILT_IN or Path(source).suffix.lower() in (".json", ".npz"):
        return as_environment(source)
    try:
        # Gymnasium's checker only warns of what the steps here refuse.
        return gymnasium.make(source.removeprefix("gym:"), disable_env_checker=True)
    except gymnasium.error.NameNotFound:
        known = {name.lower(): name for name in (*gymnasium.registry, *BUILT_IN)}
        nearest = difflib.get_close_matches(source.lower(), known, n=1)
        hint = f" Did you mean {known[nearest[0]]!r}?" if nearest else ""
        raise InputError(
            f"Unknown environment {source!r}.{hint} For one that a package registers, write package:Name-v0."
        ) from None
    except (gymnasium.error.Error, ImportError, ValueError) as error:
        raise InputError(f"Cannot make the environment {source!r}: {error}") from error


def problem_of(env: Any) -> Problem | None:
    """The finite problem behind `env`, unless a wrapper has changed its observations or actions."""
    inner, prefix = env.unwrapped, "single_" * isinstance(env, VectorEnv)
    inner = inner.envs[0].unwrapped if prefix and hasattr(inner, "envs") else inner
    names = ("observation_space", "action_space")
    if isinstance(inner, FiniteEnvironment) and all(getattr(env, prefix + n) == getattr(inner, n) for n in names):
        return inner.problem
    return None


def name_of(env: Any) -> str:
    if problem := problem_of(env):
        return problem.name
    return env.spec.id if env.spec else type(env.unwrapped).__name__


def time_limit(env: Any) -> int | None:
    """The most steps in an episode, if the environment says."""
    while env is not None:
        for limit in (vars(env).get("_max_episode_steps"), vars(env).get("max_episode_steps")):
            if isinstance(limit, int):
                return limit
        if env.spec and env.spec.max_episode_steps:
            return env.spec.max_episode_steps
        env = vars(env).get("env") or next(iter(vars(env).get("envs", ())), None)
    return None
