"""Run the studies again, and put their figures into the manual.

What each prints is kept in out/studies, for checking the sentences around its figure.
"""

import argparse
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
FIGURES, OUT = ROOT / "docs" / "figures", ROOT / "out" / "studies"
DATA_OF = {"samplers": "a1a", "shuffle_quality": "a1a", "w8a": "w8a"}
SAVED_AS = {"worst_rows": "worst"}  # it takes no options, so that it fits in ten lines


def redraw(name: str, data: Path | None) -> str:
    """Returns why it could not, or nothing."""
    arguments = [] if name in SAVED_AS else ["--out", str(OUT), "--dpi", "110", "--stacked"]
    if name in DATA_OF:
        if data is None or not (data / DATA_OF[name]).exists():
            return f"it needs --data, a folder with LIBSVM's file {DATA_OF[name]}"
        arguments.append(str((data / DATA_OF[name]).resolve()))
    command = [sys.executable, ROOT / "studies" / f"{name}.py", *arguments]
    log = OUT / f"{name}.txt"
    with log.open("w") as file:
        if subprocess.run(command, cwd=OUT, stdout=file, stderr=subprocess.STDOUT).returncode:
            return f"it failed: see {log}"
    shutil.copyfile(OUT / f"{SAVED_AS.get(name, name)}.png", FIGURES / f"{name}.png")
    if (stacked := OUT / f"{name}_stacked.png").exists():
        shutil.copyfile(stacked, FIGURES / "stacked" / f"{name}.png")
    return ""


def main() -> int:
    every = sorted(path.stem for path in FIGURES.glob("*.png"))
    parser = argparse.ArgumentParser("run.py studies", description=__doc__)
    parser.add_argument("names", nargs="*", help="default: all, and the examples' figures too")
    parser.add_argument("--data", type=Path, help="a folder with LIBSVM's files a1a and w8a")
    args = parser.parse_args()
    if unknown := set(args.names) - set(every):
        parser.error(f"there is no study {min(unknown)!r}. They are {', '.join(every)}")
    OUT.mkdir(parents=True, exist_ok=True)
    status = 0
    for name in args.names or every:
        cause = redraw(name, args.data)
        print(f"{name}: {f'left as it was, since {cause}' if cause else 'redrawn'}", flush=True)
        status |= bool(cause)
    if not args.names:
        examples = [sys.executable, Path(__file__).with_name("page_examples.py")]
        status |= subprocess.run(examples).returncode
    return status


if __name__ == "__main__":
    sys.exit(main())
