import re

import pytest

import reference
from support import ROOT, output_of, run_python, run_ranks

PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]


def samples(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)


def stands_alone(code):
    return code.startswith(("import ", "from "))


@pytest.mark.parametrize(
    "code",
    [
        pytest.param(code, id=f"{page.name}-{number}")
        for page in PAGES
        for number, code in enumerate(filter(stands_alone, samples(page)))
    ],
)
def test_complete_samples_run_and_their_assertions_hold(code, tmp_path, monkeypatch):
    assert "assert " in code
    if "install()" in code:  # it changes the process for good
        output_of(run_python(code))
    else:
        monkeypatch.chdir(tmp_path)
        exec(code, {"__name__": "sample"})


def test_the_other_samples_make_up_a_distributed_program(tmp_path):
    parts = {page.stem: [code for code in samples(page) if not stands_alone(code)] for page in PAGES}
    (join,), (compress, hook, checkpoint), (fastest, one_line) = map(
        parts.pop, ["security", "distributed", "README"]
    )
    del (
        parts["trainers"],
        parts["quantize"],
    )  # ddp/test_trainers.py and quantize/test_transformers.py run them
    assert not any(parts.values())
    step = "model(torch.randn(4, 99)).sum().backward()\n"
    start = """import os, torch, mxops, torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
private_folder, ranks, network = os.getcwd(), 2, torch.nn.Linear(99, 99)
"""
    again = "model = DistributedDataParallel(torch.nn.Linear(99, 99))\n"
    end = "dist.destroy_process_group(); print(state.steps, state.bytes_saved > 0)"
    program = (
        start
        + join
        + compress
        + step
        + again
        + hook
        + step
        + checkpoint
        + step
        + again
        + one_line
        + step
        + "model = torch.nn.Linear(99, 99)\n"
        + fastest
        + "model(torch.randn(4, 99))\n"
        + end
    )
    assert [output.split()[-2:] for output in run_ranks(program, tmp_path)] == [["2", "True"]] * 2


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{file}#{anchor}"


def test_the_reference_is_current():
    assert reference.PAGE.read_text() == reference.page(), "run `make names`"
