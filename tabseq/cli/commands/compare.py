"""`tabseq compare`."""

from tabseq.cli.command_options import CompareOptions
from tabseq.cli.inputs import read_labelled_rows
from tabseq.cli.predictors import create_predictor
from tabseq.evaluation.comparison import compare


def run_command(options: CompareOptions) -> None:
    events, X, y = read_labelled_rows(options)
    model = create_predictor(options, events, y)
    print(compare(X=X, y=y, seeds=options.seeds, task=model.task, **model.get_params(deep=False)))
