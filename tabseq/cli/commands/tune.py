"""`tabseq tune`."""

from tabseq.cli.command_options import TuneOptions
from tabseq.cli.inputs import read_labelled_rows
from tabseq.cli.log_options import list_log_paths
from tabseq.cli.predictors import create_predictor
from tabseq.evaluation.tuning import tune
from tabseq.io.files import check_output_path


def run_command(options: TuneOptions) -> None:
    if options.study:
        check_output_path(options.study, [*list_log_paths(options), options.rows, options.pretrained])
    events, X, y = read_labelled_rows(options)
    model = create_predictor(options, events, y)
    print(tune(model, X, y, trials=options.trials, max_seconds=options.max_seconds, study=options.study))
