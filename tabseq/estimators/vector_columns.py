"""Names the columns of an encoder's vectors, and describes them in terms of the logs."""

from collections.abc import Sequence

from tabseq.estimators.history import FittedHistory
from tabseq.features.naming import sanitize_names
from tabseq.io.durations import format_duration
from tabseq.nn.models.self_supervised import SelfSupervisedEncoder, VectorColumn
from tabseq.preprocess.schema import Schema

_DURATIONS = ("duration of the history", "recent mean gap between steps", "long-run mean gap between steps")
_ACTIVITY_TARGETS = ("logit of any event", "log number of steps", "log number of events")
_VALUE_TEMPLATES = {
    "recent": "recent mean of {}",
    "trend": "upcoming or recent mean of {}, less its long-run mean",
    "level": "long-run mean of {}",
    "coverage": "root of the fraction of steps that have {}",
}


def list_history_prefixes(histories: Sequence[FittedHistory]) -> list[str]:
    """What the names of each history's columns and groups start with; nothing for a single history."""
    if len(histories) == 1:
        return [""]
    return [f"{name}_" for name in sanitize_names(history.preprocessor.history_name for history in histories)]


def name_vector_columns(histories: Sequence[FittedHistory[SelfSupervisedEncoder]]) -> list[str]:
    """The columns of each history's vector in turn, without the encoder's `prefix`."""
    prefixed = zip(list_history_prefixes(histories), histories, strict=True)
    return [f"{prefix}{index}" for prefix, history in prefixed for index in range(history.network.vector_width)]


def describe_vector_columns(histories: Sequence[FittedHistory[SelfSupervisedEncoder]]) -> list[tuple[str, str]]:
    """The group and the description of each of `name_vector_columns`."""
    described = []
    for prefix, history in zip(list_history_prefixes(histories), histories, strict=True):
        heading = prefix and f"{history.preprocessor.history_name}: "
        for column in history.network.vector_columns:
            description = _describe_column(column, history.network, history.schema)
            described.append((prefix + column.group, heading + description))
    return described


def _describe_column(column: VectorColumn, encoder: SelfSupervisedEncoder, schema: Schema) -> str:
    """What the column increases with. Its values are standardized."""
    index = column.index
    match column.group:
        case "state":
            return f"learned summary of the recent history, component {index}"
        case "trait":
            return f"learned summary of the usual categories, component {index}"
        case "event_count":
            return "log number of recent events"
        case "idle_time":
            return "log time since the last event"
        case "duration":
            return f"log {_DURATIONS[index]}"
        case "activity":
            horizons = encoder.config.time_horizons
            target, horizon = divmod(index, len(horizons))
            duration = format_duration(horizons[horizon] * schema.typical_gap, schema.time_type)
            return f"predicted {_ACTIVITY_TARGETS[target]} in the next {duration}"
        case "forecast":
            name = [*schema.value_names, "the log gap", "the log event count"][index]
            return f"predicted mean of {name} over the next {encoder.config.horizons[0]} steps"
        case "category":
            name, category = schema.decode_category(_list_counted_codes(encoder, schema)[index])
            return f"root of the number of events per step with {name} = {category}"
    return _VALUE_TEMPLATES[column.group].format(schema.value_names[index])


def _list_counted_codes(encoder: SelfSupervisedEncoder, schema: Schema) -> list[int]:
    counts = encoder.config.backbone.running_means.category_counts
    return [
        int(rare_code) + 1 + rank
        for rare_code, count in zip(schema.code_offsets[:-1], counts, strict=True)
        for rank in range(count)
    ]
