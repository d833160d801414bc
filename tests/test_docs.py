"""The manual's code runs, its links lead somewhere, and its references are whole."""

import re
import runpy
import subprocess
from pathlib import Path

import click
import pytest
import stand_ins
from click.testing import CliRunner
from manual import PAGES, ROOT, anchors, blocks, links

import snnkit
from snnkit.cli import main

LANGUAGES = {"sh", "python", "toml"}
SMALLER = {
    "train": "--epochs 1",
    "convert --finetune": "--epochs 1",
    "convert lenet.pt2": "--steps 2",
    "compress": "--tolerance 20",
    "evaluate --attack": "--limit 2",
    "robustness --finetune": "--epochs 1 --attack frame",
    "search": "--trials 2 --epochs 1 --workers 1",
    "search lenet-snn": "--trials 1 --set input.steps=4 --set training.batch_size=8",
    "search threshold-window": "--trials 1",
    "robustness": "--limit 2",
    "faults trojan": "--patch 7 --limit 10",
    "faults random": "--patterns 2",
    "faults noise": "--patterns 2",
}
"""Options that fit a command with these words to tiny data. They come last, and so prevail."""


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def runnable(page):
    return [b for b in blocks(page) if b.language in LANGUAGES and not b.reason_not_run]


@pytest.fixture(scope="session")
def store(tmp_path_factory):
    return tmp_path_factory.mktemp("stand-ins")


@each([page for page in PAGES if runnable(page)])
def test_a_page_runs(page, store, tmp_path, monkeypatch):
    code = "".join(block.code for block in runnable(page))
    if "from tonic" in code:
        pytest.importorskip("tonic")
    monkeypatch.chdir(tmp_path)
    variables = {}
    if not page.name.startswith("guide-"):  # a guide makes all that it needs
        variables = stand_ins.variables()
        for name in stand_ins.MAKERS.keys() & re.findall(r"[\w.-]+", code):
            stand_ins.provide(name, store, tmp_path)
    for block in runnable(page):
        if block.language == "python":
            exec(compile("\n" * block.line + block.code, page, "exec"), variables)
        elif block.language == "toml":
            run_recipe(block.code, store)
        else:
            for words in block.commands:
                run(words)


def run(words):
    program, *arguments = words
    assert program == "snnkit", f"mark the block of {words} as not run, with a reason"
    for command, options in SMALLER.items():
        if command.split()[0] == arguments[0] and set(command.split()) <= set(words):
            arguments += options.split()
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == 0, f"{' '.join(words)}\n{result.output}"


def run_recipe(text, store):
    """Train it, or search it, and leave it as the `mine.toml` that pages speak of."""
    Path("mine.toml").write_text(text)
    data = Path("for-recipe", "Prophesee_Dataset_n_cars")
    stand_ins.provide(data.name, store, data.parent)
    command = "search" if "[search]" in text else "train"
    run(["snnkit", command, "mine.toml", str(data), "-o", str(data.parent / "mine.h5")])


@each([page for page in PAGES if any(block.reason_not_run for block in blocks(page))])
def test_what_cannot_run_is_well_formed(page, monkeypatch):
    monkeypatch.setattr("snnkit.deploy.loihi.find_chip", lambda: None)
    for block in filter(lambda block: block.reason_not_run, blocks(page)):
        if block.language == "python":
            compile(block.code, page, "exec")
            continue
        subprocess.run(["sh", "-n"], input=block.code, text=True, check=True)
        for words in block.commands:
            if "snnkit" in words:
                parse(main, words[words.index("snnkit") + 1 :])
            elif words[0] == "python":
                assert (ROOT / words[1]).is_file()


def parse(command, arguments):
    while isinstance(command, click.Group):
        command, arguments = command.get_command(None, arguments[0]), arguments[1:]
    command.make_context("snnkit", arguments)


def test_no_command_hides_from_the_tests():
    command = re.compile(r"^\s*(\$ )?(snnkit|python3?|pip|make|import|from) ", re.MULTILINE)
    hidden = [
        f"{page.name}:{block.line}"
        for page in PAGES
        for block in blocks(page)
        if block.language not in LANGUAGES
        and (block.language != "text" or command.search(block.code))
    ]
    assert not hidden


def test_every_link_leads_to_a_file_and_a_heading():
    broken = []
    for page in PAGES:
        for link in filter(lambda link: "://" not in link, links(page)):
            name, _, anchor = link.partition("#")
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {link}")
    assert not broken


def test_every_source_file_that_a_page_names_exists():
    folders = "snnkit|attacks|datasets|deploy|filters|tests|benchmarks|examples"
    pattern = re.compile(rf"(?<![\w/])(?:{folders})/[\w/]+\.py")
    manual = [page for page in PAGES if page.name != "CHANGELOG.md"]
    named = {name for page in manual for name in pattern.findall(page.read_text())}
    assert not [name for name in named if not (ROOT / name).exists()]


def test_the_readme_lists_every_page():
    listed = {ROOT / link for link in links(ROOT / "README.md")}
    assert not set(ROOT.glob("docs/*.md")) - listed


def commands(group, prefix=""):
    for name in group.list_commands(None):
        command = group.get_command(None, name)
        if isinstance(command, click.Group):
            yield from commands(command, f"{prefix}{name} ")
        else:
            yield prefix + name, command


def test_the_reference_gives_each_command_its_options():
    text = (ROOT / "docs/cli.md").read_text()
    for name, command in commands(main):
        (row,) = re.findall(rf"^\| \[`{name}[ `].*", text, re.MULTILINE)
        row = row.replace("*events*", "--size --time-unit --columns")
        row = row.replace("*draw*", "--split --limit --seed")
        options = {option.opts[0] for option in command.params if isinstance(option, click.Option)}
        assert set(re.findall(r"(?<![\w-])--?[a-z][\w-]*", row)) == options - {"--json"}, name


def test_every_public_name_loads_and_is_in_the_reference():
    text = (ROOT / "docs/python.md").read_text()
    assert all(callable(getattr(snnkit, name)) for name in snnkit.__all__)
    assert not [name for name in snnkit.__all__ if not re.search(rf"`{name}[(`]", text)]


@pytest.mark.parametrize(
    ("example", "printed"),
    [
        ("network_by_hand.py", r"engine: fires at steps \[4\]\nlava: fires at steps \[4\]"),
        ("convert_events.py", r"DNN: [6-9]\d.*\nSNN: [6-9]\d.*\nLava: 0 mismatches"),
        ("convert_torch.py", r"DNN: 9\d.*\ngraded: 9\d.*\nrate: (89|9\d)"),
    ],
)
def test_an_example_runs(example, printed, capsys):
    runpy.run_path(str(ROOT / "examples" / example), run_name="__main__")
    assert re.match(printed, capsys.readouterr().out)
