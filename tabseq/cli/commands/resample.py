"""`tabseq resample`."""

from tabseq.cli.assignments import parse_assignments
from tabseq.cli.command_options import ResampleOptions
from tabseq.cli.inputs import create_events
from tabseq.cli.log_options import list_log_paths
from tabseq.cli.output import print_table_size
from tabseq.io.files import check_output_path, replace_atomically
from tabseq.io.table_writing import infer_output_format, write_tables
from tabseq.resampling.layout import BinRange
from tabseq.resampling.plan import ResamplingPlan
from tabseq.resampling.resampler import Resampler, open_view


def run_command(options: ResampleOptions) -> None:
    infer_output_format(options.output)  # refuses other formats
    check_output_path(options.output, list_log_paths(options))
    aggregations = parse_assignments("aggregations", options.aggregations)
    with replace_atomically(options.output) as path, open_view(create_events(options)) as view:
        plan = ResamplingPlan.from_log(view, options.frequency, aggregations)
        resampler = Resampler(view, plan, BinRange(options.start, options.end))
        row_count, column_count = write_tables(resampler.iterate_batches(), path, options.output)
    if not options.quiet:
        print_table_size(row_count, column_count, options.output)
