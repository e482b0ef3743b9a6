"""Finds the text encoding of a file."""

import codecs
import re
from collections.abc import Iterator
from itertools import islice

import charset_normalizer

from tabseq.errors import InputError

UTF8 = "utf-8-sig"  # with or without a byte-order mark
HEAD_BYTES = 4096
MAX_SAMPLE_LINES = 2000
WESTERN_ENCODING = "cp1252"
LATIN_ENCODINGS = [WESTERN_ENCODING, "cp1250", "cp1254", "cp1257"]
LEGACY_ENCODINGS = [*LATIN_ENCODINGS, "cp1251", "cp1253", "cp1255", "cp1256", "cp932", "gb18030", "cp949", "cp950"]
MIN_NON_LATIN_RUN_LENGTH = 2.1  # the mean number of consecutive non-ASCII bytes; "ção" has two
WIDE_ENCODINGS = ["utf_16", "utf_16_le", "utf_16_be", "utf_32", "utf_32_le", "utf_32_be"]


def detect_wide_encoding(path: str, label: str) -> str | None:
    """UTF-16 or UTF-32, which the start of a file shows; None for an encoding that extends ASCII."""
    with open(path, "rb") as file:
        head = file.read(HEAD_BYTES)
    if head.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf_32"
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf_16"
    if head.count(0) <= len(head) // 10:
        return None
    match = charset_normalizer.from_bytes(head, cp_isolation=WIDE_ENCODINGS).best()
    if match is None:
        raise InputError(f"Can't read {label}: it is neither text nor a supported format. Save it as Parquet or CSV.")
    return match.encoding


def detect_encoding(path: str, label: str) -> str:
    """The evidence is the lines that are not ASCII, wherever in the file they are."""
    wide_encoding = detect_wide_encoding(path, label)
    if wide_encoding:
        return wide_encoding
    lines = list(islice(_iterate_non_ascii_lines(path), MAX_SAMPLE_LINES))
    invalid_lines = [line for line in lines if line.decode(errors="ignore").encode() != line]
    if len(invalid_lines) <= len(lines) // 2:  # a legacy encoding would garble the valid lines
        return UTF8
    return _detect_legacy_encoding(b"".join(lines))


def _detect_legacy_encoding(sample: bytes) -> str:
    """A few accented letters fit many code pages equally, so the Western one wins unless another is clearly better."""
    if not re.search(rb"[\x80-\xff][A-Za-z\x80-\xff]|[A-Za-z][\x80-\xff]", sample):  # only symbols, such as £
        return WESTERN_ENCODING
    run_lengths = [len(run) for run in re.findall(rb"[\x80-\xff]+", sample)]
    is_latin = sum(run_lengths) < MIN_NON_LATIN_RUN_LENGTH * len(run_lengths)
    matches = charset_normalizer.from_bytes(sample, cp_isolation=LATIN_ENCODINGS if is_latin else LEGACY_ENCODINGS)
    best = matches.best()
    western = next((match for match in matches if WESTERN_ENCODING in match.could_be_from_charset), None)
    if best is None:
        return WESTERN_ENCODING
    is_tie = western is not None and western.chaos <= best.chaos + 0.01 and western.coherence >= best.coherence - 0.2
    return WESTERN_ENCODING if is_latin and is_tie else best.encoding


def make_decoding_error(error: UnicodeDecodeError, label: str) -> InputError:
    context = error.object[max(error.start - 30, 0) : error.end + 10]
    return InputError(f"Can't read {label}: it mixes text encodings or is corrupt, at {context!r}. Save it as UTF-8.")


def _iterate_non_ascii_lines(path: str) -> Iterator[bytes]:
    with open(path, encoding="latin-1") as file:  # unlike binary mode, this splits lines at a lone carriage return
        yield from (line.encode("latin-1") for line in file if not line.isascii())
