"""The rows of X in a canonical order, so that X's own order never reaches a model."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from tabseq.errors import InputError
from tabseq.io.columns import ROLE_DTYPES
from tabseq.io.keys import NULL_ID
from tabseq.io.types import DAY, Role, TimeType
from tabseq.preprocess.labels import read_row_values
from tabseq.sequences.blocks import Blocks
from tabseq.sequences.related_outputs import RelatedOutputs


def floor_to_day(times: np.ndarray) -> np.ndarray:
    """Infinite times are unchanged."""
    with np.errstate(invalid="ignore"):
        return np.where(np.isfinite(times), times - times % DAY, times)


@dataclass(frozen=True)
class Rows:
    """X's rows, sorted by entity, `visible_before` and order. Entities are numbered by a stable hash of their ids."""

    position: np.ndarray  # in X
    entity: np.ndarray
    cutoff: np.ndarray  # infinite where a row sees its full history
    order: np.ndarray
    static: dict[str, pl.Series]
    entity_ids: pl.Series  # per entity, as text
    entity_hashes: np.ndarray  # per entity
    time_type: TimeType | None  # of the cutoffs; None without any
    has_daily_visibility: bool = False  # whether events have only a date, and so are unknown until their day ends
    related: RelatedOutputs | None = None  # in the rows of a model's first history, if it has others

    @classmethod
    def create_empty(cls, static_roles: Mapping[str, Role]) -> Self:
        return cls(
            position=np.empty(0, np.int64),
            entity=np.empty(0, np.int64),
            cutoff=np.empty(0),
            order=np.empty(0),
            static={name: pl.Series(dtype=ROLE_DTYPES[role]) for name, role in static_roles.items()},
            entity_ids=pl.Series(dtype=pl.String),
            entity_hashes=np.empty(0, np.uint64),
            time_type=None,
        )

    def __len__(self) -> int:
        return len(self.position)

    def __getitem__(self, selection: slice | np.ndarray) -> "Rows":
        return replace(
            self,
            position=self.position[selection],
            entity=self.entity[selection],
            cutoff=self.cutoff[selection],
            order=self.order[selection],
            static={name: column[selection] for name, column in self.static.items()},
            related=None if self.related is None else self.related[selection],
        )

    def attach_outputs(self, histories: list[Blocks], indices: np.ndarray | None = None) -> "Rows":
        """A copy with the related `histories`' blocks. Those are in X's order, unless `indices` has each row's."""
        if not histories:
            return self
        return replace(self, related=RelatedOutputs(histories, self.position if indices is None else indices))

    def read_related_blocks(self, name: str) -> list[np.ndarray]:
        """The block `name` of each related history."""
        return [] if self.related is None else self.related.read_blocks(name)

    @property
    def entity_count(self) -> int:
        return len(self.entity_ids)

    @cached_property
    def visible_before(self) -> np.ndarray:
        """A row sees the steps before this time."""
        return floor_to_day(self.cutoff) if self.has_daily_visibility else self.cutoff

    @cached_property
    def entity_offsets(self) -> np.ndarray:
        """Where each entity's rows start, and where the last ones end."""
        return np.searchsorted(self.entity, np.arange(self.entity_count + 1))

    @property
    def last_rows(self) -> np.ndarray:
        """The index of each entity's row with the latest cutoff."""
        return self.entity_offsets[1:] - 1

    def hash_keys(self) -> np.ndarray:
        """A uint64 hash of each row's entity and cutoff."""
        return self.entity_hashes[self.entity] ^ self.cutoff.view(np.uint64)

    def take_entities(self, entity_count: int) -> "Rows":
        """The rows of the first entities, which are a random sample because of the hash order."""
        return replace(
            self[: self.entity_offsets[entity_count]],
            entity_ids=self.entity_ids[:entity_count],
            entity_hashes=self.entity_hashes[:entity_count],
        )

    def restore_order(self, values: np.ndarray) -> np.ndarray:
        """`values`, one for each sorted row, in X's order."""
        restored = np.empty_like(values)
        restored[self.position] = values
        return restored

    def read_entity_groups(self, groups: ArrayLike | None, added_row_count: int = 0) -> np.ndarray | None:
        """Each entity's group, numbered in an order that is independent of X's.

        Args:
            groups: A value for each row of X.
            added_row_count: How many of these rows are not X's. Each of them is a group of its own.
        """
        if groups is None:
            return None
        row_groups = read_row_values(groups, len(self) - added_row_count, "groups").rank("dense").to_numpy()
        row_groups = np.append(row_groups, row_groups.max() + 1 + np.arange(added_row_count))[self.position]
        entity_groups = row_groups[self.entity_offsets[:-1]]
        conflicts = np.flatnonzero(entity_groups[self.entity] != row_groups)
        if len(conflicts):
            entity_id = self.entity_ids[int(self.entity[conflicts[0]])]
            if entity_id == NULL_ID:
                raise InputError("groups= puts the rows whose key is null in several groups. Give them one.")
            raise InputError(f"groups= puts entity {entity_id!r} in several groups. Give each entity one.")
        _, first_entities, inverse = np.unique(entity_groups, return_index=True, return_inverse=True)
        return np.argsort(np.argsort(first_entities))[inverse]
