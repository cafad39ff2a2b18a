"""Set up a private environment in .venv, then run the main job, the tests or the docs.

python run.py analyze [DATA] --out DIR
python run.py test [pytest's options]
python run.py docs                 build the manual into site/
python run.py examples [PAGE ...]  run the manual's examples, and write their output into the pages
python run.py studies [NAME ...] [--data DIR]  redraw the manual's figures
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
HOME, TOOLS = ROOT / ".venv", ROOT / "docs" / "tools"
PYTHON = HOME / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def install(extras: str) -> None:
    """Install the project, unless this has been done since pyproject.toml last changed."""
    wanted, stamp = (ROOT / "pyproject.toml").read_bytes(), HOME / f"installed{extras}"
    if stamp.exists() and stamp.read_bytes() == wanted:
        return
    print(f"Installing into {HOME} ...", file=sys.stderr)
    if not PYTHON.with_stem("pip").exists():
        venv.create(HOME, symlinks=os.name != "nt", with_pip=True)
    pip = [PYTHON, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    if subprocess.run([*pip, "--editable", f"{ROOT}{extras}"]).returncode:
        sys.exit("The installation failed; pip's message is above.")
    stamp.write_bytes(wanted)


def main(arguments: list[str]) -> int:
    if arguments[:1] == ["test"]:
        install("[test]")
        tests = [PYTHON, "-m", "pytest", "--numprocesses=auto", "--maxprocesses=4"]
        tests.append("--dist=worksteal")  # a file then mostly stays with its fixtures
        return subprocess.run([*tests, *arguments[1:]], cwd=ROOT).returncode
    if arguments[:1] == ["analyze"]:
        install("")
        return subprocess.run([PYTHON, "-m", "coupling_lab", *arguments]).returncode
    if arguments == ["docs"]:
        install("[docs]")
        return subprocess.run([PYTHON, TOOLS / "build_site.py"]).returncode
    if arguments[:1] == ["examples"]:
        install("")
        return subprocess.run([PYTHON, TOOLS / "page_examples.py", *arguments[1:]]).returncode
    if arguments[:1] == ["studies"]:
        install("[transformers]")
        return subprocess.run([PYTHON, TOOLS / "redraw.py", *arguments[1:]]).returncode
    print(__doc__, file=sys.stderr)
    return 2


if __name__ == "__main__":
    if sys.version_info < (3, 11):  # noqa: UP036  (this script runs before anything is installed)
        sys.exit("coupling_lab needs Python 3.11 or later.")
    try:
        sys.exit(main(sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(130)
