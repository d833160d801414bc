"""A pretrained ResNet-18 converts. Its weights are fetched if the hub answers."""

from contextlib import suppress

import pytest
import resnet18

import snnkit

# The hub settles its cache folder on import, which must come before the tests move the cache.
pytest.importorskip("huggingface_hub.constants")


def pretrained():
    from huggingface_hub import get_hf_file_metadata, hf_hub_url

    with suppress(FileNotFoundError):
        return resnet18.pretrained(local_files_only=True)
    try:  # A download would retry for a long time before it gave up.
        get_hf_file_metadata(hf_hub_url(*resnet18.WEIGHTS), timeout=5)
    except Exception as error:  # the classes depend on the hub's HTTP library
        pytest.skip(f"needs {resnet18.WEIGHTS[0]} from the Hugging Face hub: {error}")
    return resnet18.pretrained()


def test_resnet18_keeps_its_decisions_on_other_photos_and_runs_alike_on_lava():
    pytest.importorskip("safetensors")
    pytest.importorskip("skimage")
    dnn = pretrained()
    seen, unseen = resnet18.photos()
    images, others = resnet18.crops(seen, 256, 32), resnet18.crops(unseen, 200, 32)
    model = snnkit.convert(dnn, images, coding="graded", mean=resnet18.MEAN, std=resnet18.STD)
    assert model.provenance["within_tolerance"]
    assert model.provenance["split_layers"]
    assert resnet18.agreement(dnn, model, others) >= 0.98
    assert snnkit.verify(model, others[:1]).mismatches == 0
