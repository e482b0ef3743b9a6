"""`tabseq rows`."""

from tabseq.cli.command_options import RowsOptions
from tabseq.cli.inputs import create_logs
from tabseq.cli.log_options import list_log_paths
from tabseq.cli.output import print_table_size
from tabseq.io.files import check_output_path, replace_atomically
from tabseq.io.table_writing import infer_output_format, write_tables
from tabseq.labeling.cutoffs import CutoffArguments
from tabseq.labeling.row_builder import open_row_builder


def run_command(options: RowsOptions) -> None:
    infer_output_format(options.output)  # refuses other formats
    check_output_path(options.output, list_log_paths(options))
    events = create_logs(options)
    arguments = CutoffArguments(options.horizon, options.frequency, options.cutoff or None, options.activity_window)
    with replace_atomically(options.output) as path, open_row_builder(events, options.label, arguments) as builder:
        row_count, column_count = write_tables(builder.iterate_batches(), path, options.output)
    if not options.quiet:
        print_table_size(row_count, column_count, options.output)
