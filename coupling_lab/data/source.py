"""The bytes and lines of a plain or compressed file, within the size limits."""

import bz2
import gzip
import importlib.util
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from coupling_lab.data.limits import MAX_FILE_BYTES, MAX_LINE_CHARACTERS, check_bytes
from coupling_lab.data.wording import listing, option, quoted

_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
# Folders, and what macOS and Windows leave in them.
NOT_A_USERS_FILE = re.compile(r"/$|(?:^|/)(?:__MACOSX/|\.[^/]*$|Thumbs\.db$|desktop\.ini$)")


@dataclass(frozen=True)
class Source:
    """A file, read once so that a pipe works too. `unit` is what its messages count."""

    name: str
    content: bytes = field(repr=False)
    encoding: str = "utf-8"
    unit: str = "line"

    def lines(self, longest: int = MAX_LINE_CHARACTERS) -> Iterator[str]:
        try:
            stream = io.TextIOWrapper(io.BytesIO(self.content), encoding=self.encoding)
            for number, line in enumerate(stream, 1):
                if "\0" in line:
                    raise self._not_text()
                if len(line) > longest:
                    raise self.error(number, f"longer than the limit of {longest:,} characters.")
                yield line.removeprefix("\ufeff")
        except LookupError:
            raise ValueError(f"The encoding {self.encoding!r} is not a text encoding.") from None
        except UnicodeError:
            raise self._not_text() from None

    def error(self, line: int, problem: str) -> ValueError:
        return ValueError(f"{self.name}, {self.unit} {line}: {problem}")

    def _not_text(self) -> ValueError:
        if b"\0" in self.content:
            return ValueError(
                f"{self.name} has zero bytes, so it is a binary file, or else text that needs "
                f"{option('encoding', 'utf-16')}. The binary formats read are Parquet, .xlsx, "
                ".xls, .ods, .npz and .mat, and the compressed ones .zip, .gz, .bz2 and .xz, whose "
                "name must end so. Unpack any other archive first."
            )
        return ValueError(
            f"{self.name} is not {self.encoding} text. Name its encoding, such as "
            f"{option('encoding', 'cp1252')}."
        )

    @property
    def is_zip(self) -> bool:
        return self.content.startswith((b"PK\3\4", b"PK\5\6"))

    @property
    def is_parquet(self) -> bool:
        """A CSV header may start with PAR1 too."""
        return bool(re.match(rb"PAR1[\0-\x08\x0e-\x1f]", self.content))

    def members(self) -> dict[str, int]:
        """The uncompressed size of each file in a zip archive, by name. Other files have none."""
        if not self.is_zip:
            return {}
        with self.reading("a zip archive"), zipfile.ZipFile(io.BytesIO(self.content)) as archive:
            return {member.filename: member.file_size for member in archive.infolist()}

    def unzipped(self) -> "Source":
        """The one file in a zip archive. pandas would count the files that macOS adds."""
        sizes = self.members()
        names = [name for name in sizes if not NOT_A_USERS_FILE.search(name)]
        if len(names) != 1:
            found = f"{len(names):,} files ({listing(map(quoted, names))})" if names else "no file"
            raise ValueError(f"{self.name} holds {found}. Unzip it, and name the one to read.")
        check_bytes(self.name, sizes[names[0]])
        with (
            self.reading("a zip archive"),
            zipfile.ZipFile(io.BytesIO(self.content)) as archive,
            archive.open(names[0]) as stream,
        ):
            content = stream.read(MAX_FILE_BYTES)
        return replace(self, name=f"{self.name}/{names[0]}", content=content)

    @contextmanager
    def reading(self, kind: str) -> Iterator[None]:
        """Name the file in a library's errors, of which a damaged file raises many kinds."""
        try:
            yield
        except (ImportError, MemoryError):
            raise
        except Exception as error:
            cause = str(error).partition("\n")[0]
            raise ValueError(
                f"{self.name} can't be read as {kind} ({cause}). Check that it isn't damaged, cut "
                "short or locked with a password."
            ) from None

    def require(self, package: str, extra: str) -> None:
        if importlib.util.find_spec(package) is None:
            raise ImportError(
                f"Reading {self.name} needs the package {package}. Run `pip install {package}`, "
                f"or `pip install '.[{extra}]'` in a clone of coupling-lab."
            )


def read_source(path: Path, encoding: str) -> Source:
    suffix = path.suffix.lower()
    with _OPENERS.get(suffix, open)(path, "rb") as stream:
        try:
            content = stream.read(MAX_FILE_BYTES + 1)
        except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
            raise ValueError(
                f"{path.name} is damaged, cut short or not a {suffix} file: {error}."
            ) from None
    check_bytes(path.name, len(content))
    return Source(path.name, content, encoding)
