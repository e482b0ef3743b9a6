"""`tabseq export`."""

from tabseq.cli.command_options import ExportOptions
from tabseq.estimators.loading import load
from tabseq.io.files import check_output_path
from tabseq.serving.onnx_export import export


def run_command(options: ExportOptions) -> None:
    check_output_path(options.output, [options.load])
    export(load(options.load), options.output, history=options.history)
    print(f"Wrote {options.output}.")
