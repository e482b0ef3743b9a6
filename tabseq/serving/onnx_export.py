"""Writes an encoder's step as an ONNX graph, with its state as inputs and outputs."""

import importlib.util
import json
import logging
import os
import warnings

import numpy as np
import torch
from sklearn.utils.validation import check_is_fitted

from tabseq.errors import InputError, emit_warning
from tabseq.estimators.encoder import SequenceEncoder
from tabseq.estimators.encoder_pretraining import EncoderHistory
from tabseq.estimators.output_guards import list_source_paths
from tabseq.forking import make_fork_safe
from tabseq.io.durations import convert_duration
from tabseq.io.events import Events
from tabseq.io.files import check_output_path, replace_atomically
from tabseq.io.types import TimeType
from tabseq.preprocess.schema import Schema
from tabseq.sequences.preprocessor import Preprocessor
from tabseq.serving.onnx_step import EncoderStep

METADATA_KEY = "tabseq"
# The sizes of the dynamic dimensions while tracing. The exporter would make a size of 0 or 1 a constant.
EXAMPLE_ENTITY_COUNT = 2
EXAMPLE_ENTRY_COUNT = 3
MAX_ROUNDING_ERROR = 0.01  # of a value that is sent as float32, in its column's scales


@make_fork_safe
def export(encoder: SequenceEncoder, path: str | os.PathLike, *, history: str | None = None) -> None:
    """Write a fitted encoder's step, which gives the vector `seq_0`, `seq_1`, …, as one ONNX file.

    Args:
        history: The name of the history whose step is written. It is required if the encoder has several.
    """
    if not isinstance(encoder, SequenceEncoder):
        raise InputError(
            f"encoder must be a SequenceEncoder to be exported, not a {type(encoder).__name__}. Serve it with Stream."
        )
    check_is_fitted(encoder)
    check_output_path(path, list_source_paths(encoder.events))
    history_index = encoder.find_history_index(history)
    fitted = encoder.histories_[history_index]
    _check_exportable(fitted)
    _warn_of_rounded_values(fitted.schema)
    vector_columns = _list_vector_columns(encoder, history_index)
    step = EncoderStep(fitted.network, fitted.schema, list(vector_columns.values())).eval()
    metadata = _build_metadata(fitted.preprocessor, list(vector_columns))
    with replace_atomically(path) as temporary_path, warnings.catch_warnings(action="ignore"):
        program = _trace_step(step)
        program.model.metadata_props[METADATA_KEY] = json.dumps(metadata)
        temporary_path.write_bytes(program.model_proto.SerializeToString())


def _check_exportable(history: EncoderHistory) -> None:
    if history.network.backbone.backward_rnn is not None:
        raise InputError("An encoder with Network(bidirectional=True) reads more than one step. Serve it with Stream.")
    if history.schema.text_names:
        raise InputError(
            f"An encoder with the text columns {history.schema.text_names} can't be exported. Serve it with Stream."
        )
    if not importlib.util.find_spec("onnxscript"):
        raise InputError("export needs the package 'onnxscript'. Install tabseq's onnx extra.")


def _warn_of_rounded_values(schema: Schema) -> None:
    scaler = schema.scaler
    rounding_errors = np.abs(scaler.center) * np.finfo(np.float32).epsneg
    is_rounded = (scaler.scale > 0) & (rounding_errors > MAX_ROUNDING_ERROR * scaler.scale)
    if schema.value_dtype == "float64" and is_rounded.any():
        names = [schema.value_names[index] for index in np.flatnonzero(is_rounded)]
        emit_warning(
            f"The graph's input 'values' is float32, which rounds away the changes in {names}, so its vectors will "
            "differ from the encoder's. Subtract a constant from these columns before fitting, or use Stream."
        )


def _list_vector_columns(encoder: SequenceEncoder, history_index: int) -> dict[str, int]:
    """By name, the index in one history's vector of each of its columns that the encoder adds to X."""
    all_indices = {name: index for index, name in enumerate(encoder.list_vector_names())}
    widths = [history.network.vector_width for history in encoder.histories_]
    start = sum(widths[:history_index])
    indices = {name: all_indices[name] - start for name in encoder.list_feature_names() if name in all_indices}
    if not indices:
        raise InputError(f"With width={encoder.width}, the encoder gives only scores, which are not exported.")
    own_indices = {name: index for name, index in indices.items() if 0 <= index < widths[history_index]}
    if not own_indices:
        name = encoder.histories_[history_index].preprocessor.history_name
        raise InputError(f"With width={encoder.width}, the encoder gives no column of history={name!r} to export.")
    return own_indices


def _create_example_inputs(schema: Schema) -> dict[str, torch.Tensor]:
    """By the graph's input name, in the order of `EncoderStep.forward`."""
    bag_shape = (EXAMPLE_ENTITY_COUNT, len(schema.vocabularies), EXAMPLE_ENTRY_COUNT)
    return {
        "time": torch.ones(EXAMPLE_ENTITY_COUNT, dtype=torch.float64),
        "gap": torch.ones(EXAMPLE_ENTITY_COUNT, dtype=torch.float64),
        "idle": torch.ones(EXAMPLE_ENTITY_COUNT, dtype=torch.float64),
        "count": torch.ones(EXAMPLE_ENTITY_COUNT),
        "values": torch.ones(EXAMPLE_ENTITY_COUNT, len(schema.value_names)),
        "codes": torch.zeros(bag_shape, dtype=torch.int64),
        "weights": torch.ones(bag_shape),
    }


def _trace_step(step: EncoderStep) -> torch.onnx.ONNXProgram:
    inputs = _create_example_inputs(step.schema)
    state = {name: torch.zeros(EXAMPLE_ENTITY_COUNT, width) for name, width in step.state_widths.items()}
    entity_shape = {0: torch.export.Dim("entities")}
    bag_shape = entity_shape | {2: torch.export.Dim("entries")}
    input_shapes = [bag_shape if name in ("codes", "weights") else entity_shape for name in inputs]
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it warns of each optional package that is missing
    program = torch.onnx.export(
        step,
        tuple(inputs.values()),
        kwargs={"state": state},
        input_names=[*inputs, *(f"state.{name}" for name in state)],
        output_names=["vector", *(f"next.{name}" for name in state)],
        dynamic_shapes=[*input_shapes, dict.fromkeys(state, entity_shape)],
        dynamo=True,
        verbose=False,
    )
    assert program is not None
    return program


def _describe_timing(events: Events, time_type: TimeType) -> dict[str, object]:
    """What a client needs to order one log's events and to withhold those that are not known yet."""
    known_at = events.known_at
    if known_at is not None and not isinstance(known_at, str):
        known_at = convert_duration(known_at, time_type, "known_at")
    return {"time": events.time, "known_at": known_at, "order": events.order}


def _describe_categories(schema: Schema) -> dict[str, object]:
    rare_codes = schema.code_offsets[:-1].tolist()
    return {
        name: {"rare": rare_code, "levels": vocabulary.categories.to_list()}
        for (name, vocabulary), rare_code in zip(schema.vocabularies.items(), rare_codes, strict=True)
    }


def _build_metadata(preprocessor: Preprocessor, vector_columns: list[str]) -> dict[str, object]:
    """The keys are documented, and clients read them."""
    schema = preprocessor.schema
    timing_by_log = {name: _describe_timing(events, schema.time_type) for name, events in preprocessor.logs.items()}
    return {
        "clock": schema.time_type.description,
        **timing_by_log.get("", {"logs": timing_by_log}),  # a single log has the empty name
        "numbers": schema.number_names,
        "summed": schema.summed_names,
        "categories": _describe_categories(schema),
        "vector": vector_columns,
    }
