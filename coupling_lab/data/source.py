"""The bytes and lines of a plain or compressed file, within the size limits."""

import bz2
import gzip
import io
import lzma
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from coupling_lab.data.limits import MAX_FILE_BYTES, MAX_LINE_CHARACTERS
from coupling_lab.data.wording import option

_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


class Source:
    """Reads the file once, so that a pipe works too, and can go through its lines many times."""

    def __init__(self, path: Path, encoding: str) -> None:
        self.name = path.name
        self.encoding = encoding
        suffix = path.suffix.lower()
        with _OPENERS.get(suffix, open)(path, "rb") as stream:
            try:
                self.content: bytes = stream.read(MAX_FILE_BYTES + 1)
            except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
                raise ValueError(
                    f"{self.name} is damaged, cut short or not a {suffix} file: {error}."
                ) from None
        if len(self.content) > MAX_FILE_BYTES:
            raise ValueError(
                f"{self.name} holds more than the limit of {MAX_FILE_BYTES // 2**20} MiB. "
                "Use a sample of its rows."
            )

    def lines(self) -> Iterator[str]:
        try:
            stream = io.TextIOWrapper(io.BytesIO(self.content), encoding=self.encoding)
            for number, line in enumerate(stream, 1):
                if "\0" in line:
                    raise self._not_text()
                if len(line) > MAX_LINE_CHARACTERS:
                    raise self.error(
                        number, f"longer than the limit of {MAX_LINE_CHARACTERS:,} characters."
                    )
                yield line.removeprefix("\ufeff")
        except LookupError:
            raise ValueError(f"The encoding {self.encoding!r} is not a text encoding.") from None
        except UnicodeError:
            raise self._not_text() from None

    def error(self, line: int, problem: str) -> ValueError:
        return ValueError(f"{self.name}, line {line}: {problem}")

    def _not_text(self) -> ValueError:
        if b"\0" in self.content:
            return ValueError(
                f"{self.name} has zero bytes, so it is a binary file, or else text that needs "
                f"{option('encoding', 'utf-16')}. The binary formats read are .npz and .mat. "
                "Export a workbook as CSV; a compressed file's name must end in .gz, .bz2 or .xz."
            )
        return ValueError(
            f"{self.name} is not {self.encoding} text. Name its encoding, such as "
            f"{option('encoding', 'cp1252')}."
        )
