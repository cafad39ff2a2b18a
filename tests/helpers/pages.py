"""Run the manual's examples, and check that they print what their pages show."""

from page_examples import ROOT, agrees, examples

ADVICE = "If the new output is right, `python3 run.py examples` writes it into the page."


def run_examples(chosen, **names):
    for example in chosen:
        printed = example.run(names)
        assert agrees(example.output, printed), f"{example.output}\nis now\n{printed}\n{ADVICE}"
    return names


def run_page(page):
    return run_examples(each for each in examples(ROOT / page) if not each.is_fragment)


def run_recipes(page, *phrases, **names):
    """For each phrase, the page's first example that contains it."""
    found = examples(ROOT / page)
    return run_examples([next(x for x in found if p in x.code) for p in phrases], **names)
