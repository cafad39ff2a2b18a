"""The largest inputs accepted. docs/data.md lists the same numbers."""

MAX_ROWS = 5_000_000
# The simulator holds about a thousand dense iterates with one number for each feature.
MAX_FEATURES = 2_000_000
# Every cell of a dense matrix, or the stored entries of a sparse one.
MAX_VALUES = 100_000_000
MAX_CATEGORIES = 10_000
MAX_COLUMNS = 100_000
MAX_FILE_BYTES = 256 * 2**20
MAX_LINE_CHARACTERS = 10_000_000


def check_size(
    name: str,
    *,
    lines: int = 0,
    rows: int = 0,
    columns: int = 0,
    features: int = 0,
    values: int = 0,
) -> None:
    """Refuse a file or a matrix past the limits, before anything of its size is allocated."""
    for count, limit, unit in (
        (lines, MAX_ROWS, "lines"),
        (rows, MAX_ROWS, "rows"),
        (columns, MAX_COLUMNS, "columns"),
        (features, MAX_FEATURES, "features"),
        (values, MAX_VALUES, "stored values"),
    ):
        if count > limit:
            raise ValueError(f"{name} has {count:,} {unit}; the limit is {limit:,}.")


def check_bytes(name: str, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise ValueError(
            f"{name} holds more than the limit of {MAX_FILE_BYTES // 2**20} MiB, uncompressed. "
            "Use a sample of its rows."
        )
