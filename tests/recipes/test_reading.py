"""Reading recipes, and what is said of wrong ones."""

import re
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from snnkit import specs
from snnkit.cli import main
from snnkit.errors import OptionError
from snnkit.recipes.catalogue import recipe_names, recipe_text
from snnkit.recipes.layers import LAYERS
from snnkit.recipes.reading import parse_setting, read_recipe
from snnkit.recipes.recipe import Conversion, Neurons, Recipe, Training
from snnkit.training.augmentation import Augmentation
from snnkit.training.losses import LOSSES
from snnkit.training.rules import RULES
from snnkit.training.schedules import SCHEDULES

DENSE = 'layers = ["dense"]\n'
MASK = DENSE + 'readout = "mask"\ntraining.loss = "lanes"\n'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (DENSE + "[training]\nepoch = 3", "no key training.epoch; did you mean training.epochs?"),
        (DENSE + "[trainig]", "no key trainig; did you mean training?"),
        (DENSE + "lr = 0.1", "no key lr; did you mean training.lr?"),
        (DENSE + "[augment]\nthreshold = 1", "did you mean neuron.threshold?"),
        (DENSE + "[neuron]\nxyz = 1", "no key neuron.xyz; there are kind, threshold"),
        (DENSE + "training.epochs = 2.5", "training.epochs must be a whole number, got 2.5"),
        (DENSE + "training.epochs = true", "training.epochs must be a whole number, got True"),
        (DENSE + 'training.lr = "0.1"', "training.lr must be a number, got '0.1'"),
        (DENSE + "training.noise = inf", "training.noise must be a finite number"),
        (DENSE + "training.batch_size = 0", "[training] batch_size must be at least 1"),
        (DENSE + "training.batch_changes = [[4]]", "batch_changes.0 must be a list of 2"),
        (DENSE + "training.batch_changes = [[4, 8], [2, 8]]", "batch_changes takes rising epochs"),
        (DENSE + 'training.learn = ["weight"]', "training.learn.0 must be one of weights,"),
        (DENSE + 'training.schedule = "cosine"', "no schedule 'cosine'; choose from constant"),
        (DENSE + "augment.flip = 1", "augment.flip must be true or false"),
        (DENSE + "augment.copies = 0.5", "augment.copies is for masks only"),
        (DENSE + "neuron = 3", "neuron must be a table"),
        (DENSE + 'input = "poison"', "no input 'poison'; choose from graded, poisson"),
        (DENSE + 'readout = "mask"', "loss 'cross-entropy' does not suit readout 'mask'"),
        (MASK + "augment.flip = true", "augment.flip does not apply to masks"),
        (MASK + 'neuron.kind = "graded"', "a mask is read from lif neurons"),
        ('layers = ["pool", "conv:chanels=3"]', "layers.1: layer conv has no key 'chanels'"),
        ('layers = "dense"', "layers must be a list"),
        ("layers = []", "layers must end with a layer of neurons"),
        ("", "layers is missing"),
        (DENSE + "lr = ", "is not valid TOML"),
        pytest.param("layers = " + "[" * 5000, "is not valid TOML", id="endless brackets"),
        (DENSE + "input =\xa0'graded'", "(at line 2, column 8): \"input =\\xa0'graded'\""),
        (DENSE + "training.lr = 1e300", "lr must be from 0 to 1,000,000"),
    ],
)
def test_a_mistake_is_named_in_one_line(text, message, tmp_path):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(OptionError, match=rf"^recipe mine\.toml.*{re.escape(message)}.*$"):
        read_recipe(tmp_path / "mine.toml")


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    (tmp_path / "mine.toml").write_text(recipe_text("gesture"), "utf-8-sig", newline="\r\n")
    assert read_recipe(tmp_path / "mine.toml") == read_recipe("Gesture")


def test_settings_reach_tables_and_lists_as_people_type_them():
    typed = [
        "training.lr=.5",
        "augment.flip = True",
        "layers.0=dense:units=7",
        "training.batch_changes=[[2, 4], [3, 8]]",
        "training.batch_changes.1.1=16",
    ]
    recipe = read_recipe("nmnist", dict(map(parse_setting, typed)))
    assert (recipe.training.lr, recipe.augment.flip) == (0.5, True)
    assert recipe.layers[0] == "dense:units=7"
    assert recipe.training.batch_changes == ((2, 4), (3, 16))
    assert read_recipe(recipe, {"training.lr": np.float64(0.5)}) == recipe


@pytest.mark.parametrize("key", ["layers.9", "layers.0.1", "layers.first", "training.lr.low"])
def test_a_setting_with_no_place_is_refused(key):
    with pytest.raises(OptionError, match=f"there is no key {key}"):
        read_recipe("nmnist", {key: "dense"})


def test_the_command_lists_recipes_and_prints_one_that_can_be_copied(tmp_path):
    listed = CliRunner().invoke(main, ["recipes"]).stdout
    for name in recipe_names():
        assert name in listed
        (tmp_path / "copy.toml").write_text(CliRunner().invoke(main, ["recipes", name]).stdout)
        assert read_recipe(tmp_path / "copy.toml") == read_recipe(name)
    refused = CliRunner().invoke(main, ["recipes", "carsnn"])
    assert refused.exit_code == 1
    assert "carsnn-lite" in refused.stderr


def test_the_manual_has_every_recipe_and_key():
    page = (Path(__file__).parents[2] / "docs" / "recipes.md").read_text()
    tables = Recipe, Neurons, Training, Augmentation, Conversion
    kinds = LAYERS | LOSSES | RULES | SCHEDULES
    words = {field.name for table in tables for field in fields(table)}
    words |= {*recipe_names(), *kinds, *(key for k in kinds.values() for key in specs.keys(k))}
    assert [word for word in words if not re.search(rf"`\[?{word}[`\]=:]", page)] == []
