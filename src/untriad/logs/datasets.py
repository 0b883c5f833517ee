"""Minari data sets as columns."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from untriad._base.errors import InputError, optional
from untriad.logs.tables import flat_arrays


def minari_columns(source: Any) -> dict[str, np.ndarray] | None:
    """The columns of a Minari data set, or of the folder of one; None for any other source."""
    if isinstance(source, str | os.PathLike):
        folder = next((f for f in (Path(source), Path(source, "data")) if _is_data_folder(f)), None)
        if folder is None:
            return None
        minari = optional("minari", "minari")
        try:
            return minari_columns(minari.MinariDataset(folder))
        except (ImportError, OSError, KeyError, ValueError, AssertionError) as error:
            raise InputError(f"Cannot read {source} as a Minari data set: {error}") from None
    if not hasattr(source, "iterate_episodes"):
        return None
    episodes = []
    for number, episode in enumerate(source.iterate_episodes()):
        columns = {"action": episode.actions, "reward": episode.rewards, "episode": np.full(len(episode), number)}
        columns |= {"terminated": episode.terminations, "truncated": episode.truncations}
        observed = _leaves("state", episode.observations)
        if "action_mask" in (episode.infos or {}) and len(episode.infos["action_mask"]) > len(episode):
            observed["mask"] = episode.infos["action_mask"]
        for name, values in observed.items():
            columns |= {name: values[:-1], f"next_{name}": values[1:]}
        if np.ndim(episode.actions) != 1:
            raise InputError("This Minari data set has actions with several parts; a choice among actions is needed.")
        episodes.append(columns)
    if not episodes:
        raise InputError("The Minari data set is empty.")
    return flat_arrays({key: np.concatenate([e[key] for e in episodes]) for key in episodes[0]}, "the Minari data set")


def _is_data_folder(folder: Path) -> bool:
    return folder.name == "data" and os.path.isfile(folder / "metadata.json")


def _leaves(name: str, observations: Any) -> dict[str, Any]:
    """The arrays of a Dict or Tuple space."""
    if not isinstance(observations, Mapping | tuple):
        return {name: observations}
    parts = observations.items() if isinstance(observations, Mapping) else enumerate(observations)
    return {leaf: array for key, part in parts for leaf, array in _leaves(f"{name}_{key}", part).items()}
