"""Values as strict JSON holds them."""

import math
from collections.abc import Mapping
from dataclasses import is_dataclass
from typing import Any


def strict(value: Any) -> Any:
    """`value` in plain dicts, lists and scalars, with None for each number that is not finite."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if is_dataclass(value):
        value = vars(value)
    if isinstance(value, Mapping):
        return {key: strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [strict(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
