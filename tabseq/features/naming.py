"""Names for new columns."""

import re
from collections import Counter
from collections.abc import Iterable


def sanitize_name(name: str) -> str:
    """Letters, digits and underscores, as boosters refuse many other characters."""
    return re.sub(r"\W+", "_", name)


def sanitize_names(names: Iterable[str]) -> list[str]:
    """As `sanitize_name`. A duplicate gets a number."""
    use_counts: Counter[str] = Counter()
    sanitized = []
    for original_name in names:
        name = sanitize_name(original_name)
        while use_counts[name]:
            use_counts[name] += 1
            name = f"{name}_{use_counts[name]}"
        use_counts[name] = 1
        sanitized.append(name)
    return sanitized
