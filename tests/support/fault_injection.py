"""Raises KeyboardInterrupt at a chosen line of the package, as Ctrl-C could."""

import sys
from collections import Counter
from pathlib import Path

import pytest

import tabseq

PACKAGE_DIRECTORY = Path(tabseq.__file__).parent


def find_package_files(file_patterns):
    """Each pattern must match a file, so that moving a module can't leave it untested."""
    paths = set()
    for pattern in file_patterns:
        matches = {str(path) for path in PACKAGE_DIRECTORY.glob(pattern)}
        assert matches, f"{pattern!r} matches no file in {PACKAGE_DIRECTORY}"
        paths |= matches
    return paths


def trace_lines(function, file_patterns, on_line):
    """Call `function`, and `on_line((file, line), occurrence)` before each line that it runs in matching files."""
    traced_files = find_package_files(file_patterns)
    occurrences = Counter()

    def trace_frame(frame, event, argument):
        if frame.f_code.co_filename not in traced_files:
            return None
        if event == "line":
            location = frame.f_code.co_filename, frame.f_lineno
            occurrences[location] += 1
            on_line(location, occurrences[location])
        return trace_frame

    previous_trace = sys.gettrace()
    sys.settrace(trace_frame)
    try:
        function()
    finally:
        sys.settrace(previous_trace)


def list_interrupt_points(function, file_patterns):
    """Return the last execution of each line that `function` runs, as (location, occurrence), in execution order."""
    last_occurrences = {}

    def record_line(location, occurrence):
        last_occurrences.pop(location, None)
        last_occurrences[location] = occurrence

    trace_lines(function, file_patterns, record_line)
    return list(last_occurrences.items())


def interrupt_at(function, file_patterns, point):
    """Call `function`, interrupt it at one of `list_interrupt_points`, and require that the interrupt propagates."""

    def raise_at_point(location, occurrence):
        if (location, occurrence) == point:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        trace_lines(function, file_patterns, raise_at_point)
