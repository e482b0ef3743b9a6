"""`tabseq anomalies`."""

from tabseq.cli.command_options import AnomaliesOptions
from tabseq.cli.loading import load_or_fit_model
from tabseq.cli.output import CommandResult, write_result
from tabseq.estimators.detector import AnomalyDetector


def run_command(options: AnomaliesOptions) -> None:
    write_result(options, _score_events)


def _score_events(options: AnomaliesOptions) -> CommandResult:
    arguments = {} if options.false_alarm_rate is None else {"false_alarm_rate": options.false_alarm_rate}
    detector, events = load_or_fit_model(options, AnomalyDetector, cutoff=None, **arguments)
    detector.set_params(**arguments)  # a loaded detector takes a new rate too
    return CommandResult(detector, detector.transform_in_batches(events))
