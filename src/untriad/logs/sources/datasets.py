"""Minari data sets as arrays."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from untriad._base.errors import InputError, optional
from untriad.logs.sources.frames import leaves


def minari_columns(source: Any) -> dict[str, np.ndarray] | None:
    """The columns of a Minari data set, or of the folder of one; None for any other source."""
    if isinstance(source, str | os.PathLike):
        path = Path(os.path.expanduser(source))
        folder = next((each for each in (path, path / "data") if _is_data_folder(each)), None)
        if folder is None:
            return None
        minari = optional("minari", "minari")
        try:
            return minari_columns(minari.MinariDataset(folder))
        except (ImportError, OSError, KeyError, ValueError, AssertionError) as error:
            raise InputError(f"Cannot read {source} as a Minari data set: {error}") from None
    if not hasattr(source, "iterate_episodes"):
        return None
    episodes = [_rows(episode, number) for number, episode in enumerate(source.iterate_episodes())]
    if not episodes:
        raise InputError("The Minari data set is empty.")
    shared = [key for key in episodes[0] if all(key in episode for episode in episodes)]
    return {key: np.concatenate([episode[key] for episode in episodes]) for key in shared}


def _is_data_folder(folder: Path) -> bool:
    return folder.name == "data" and os.path.isfile(folder / "metadata.json")


def _rows(episode: Any, number: int) -> dict[str, np.ndarray]:
    """A row for each observation. The last has no action, unless the episode was saved one observation short."""
    steps = len(episode.rewards)
    if isinstance(episode.actions, Mapping | tuple) or np.size(episode.actions) != steps:
        raise InputError("This Minari data set has actions with several parts; a choice among actions is needed.")
    columns = leaves("state", _keyed(episode.observations))
    rows = min(map(len, columns.values()))
    if rows not in (steps, steps + 1):
        raise InputError(f"Episode {number} of the Minari data set has {rows:,} observations for {steps:,} steps.")
    if len(mask := (episode.infos or {}).get("action_mask", ())) >= rows:
        columns["mask"] = mask
    taken = {"action": episode.actions, "reward": episode.rewards}
    taken |= {"terminated": episode.terminations, "truncated": episode.truncations}
    columns |= {name: np.append(values, np.nan) for name, values in taken.items()}
    return {name: values[:rows] for name, values in columns.items()} | {"episode": np.full(rows, number)}


def _keyed(observations: Any) -> Any:
    """With the parts of Tuple spaces by their numbers, as those of Dict spaces are by their keys."""
    if not isinstance(observations, Mapping | tuple):
        return observations
    parts = observations.items() if isinstance(observations, Mapping) else enumerate(observations)
    return {key: _keyed(part) for key, part in parts}
