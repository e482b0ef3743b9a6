"""Imputes the categories that have no code of their own, which a network can't predict."""

import numpy as np
import polars as pl

from tabseq.sequences.steps import Steps


def find_persistent_categories(
    steps: Steps, has_category: np.ndarray, rare_steps: np.ndarray, rare_categories: pl.Series, causal: bool
) -> pl.Series:
    """Per step, the rare category that the two nearest steps with a category both have; otherwise null.

    Those are the previous and the next one or, if there is no next one or the imputer is causal, the last two.

    Args:
        has_category: Per step, whether it has any category in this column.
        rare_steps: The step of each of `rare_categories`. A step whose mode is not rare has none.
    """
    rare_events = pl.DataFrame({"step": rare_steps, "category": rare_categories})
    step_categories = rare_events.group_by("step").agg(pl.col("category").mode().min())
    table = pl.DataFrame({"step": np.arange(len(steps)), "entity": steps.entity, "is_observed": has_category})
    table = table.join(step_categories, on="step", how="left", maintain_order="left")

    observed_step = pl.when("is_observed").then("step")
    table = table.with_columns(last=observed_step.forward_fill().over("entity"))
    earlier_step = pl.col("last").shift().over("entity").gather(pl.col("last"))
    other_step = earlier_step if causal else observed_step.backward_fill().over("entity").fill_null(earlier_step)
    category = pl.col("category")
    last_category = category.gather(pl.col("last"))
    is_persistent = pl.col("is_observed") | (last_category == category.gather(other_step))
    return table.select(pl.when(is_persistent).then(last_category)).to_series()
