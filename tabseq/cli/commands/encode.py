"""`tabseq encode`."""

from tabseq.cli.command_options import EncodeOptions
from tabseq.cli.inputs import create_logs, get_fitted_logs, read_entity_rows, read_rows_file
from tabseq.cli.loading import load_model, load_rows
from tabseq.cli.output import CommandResult, print_validation_score, write_result
from tabseq.cli.transformers import check_transformer_options, create_transformer
from tabseq.errors import InputError
from tabseq.estimators.lag_template import copy_template
from tabseq.estimators.transformer import FeatureTransformer

LOADABLE_TYPE_NAMES = "SequenceEncoder, LagFeatures or WindowFeatures"  # importing the first would load torch


def run_command(options: EncodeOptions) -> None:
    if options.label and not options.rows:
        raise InputError(f"--label {options.label!r} names a column of --rows, so --rows is needed too.")
    if not options.load:
        check_transformer_options(options)
    write_result(options, _encode_rows)


def _encode_rows(options: EncodeOptions) -> CommandResult:
    if not options.load:
        return _fit_and_encode_rows(options)
    transformer = load_model(options.load, options, [FeatureTransformer], type_name=LOADABLE_TYPE_NAMES)
    rows = load_rows(options, transformer)
    return CommandResult(transformer, transformer.transform_in_batches(rows.table), rows)


def _fit_and_encode_rows(options: EncodeOptions) -> CommandResult:
    template_path = options.get_template_path()
    template = copy_template(template_path) if template_path else None
    events = create_logs(options, get_fitted_logs(template) if template else None)
    fitted = template.create_reader().preprocessors if template else []
    if options.rows:
        rows, events = read_rows_file(options.rows, events, options.cutoff, label=options.label, fitted=fitted)
    else:
        rows = read_entity_rows(events, fitted)
    transformer = create_transformer(options, events)
    X, y = rows.split_label(options.label) if options.label else (rows.table, None)
    training_data = transformer.fit_for_reuse(X, y)
    print_validation_score(options, getattr(transformer, "validation_scores_", None))
    return CommandResult(transformer, transformer.transform_in_batches(rows.table, training_data), rows)
