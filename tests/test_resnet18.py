"""A pretrained ResNet-18 converts. Running examples/resnet18.py once fetches its weights."""

import pytest
import resnet18

import snnkit

# The hub settles its cache folder on import, which must come before the tests move the cache.
pytest.importorskip("huggingface_hub.constants")


def test_resnet18_keeps_its_decisions_on_other_photos_and_runs_alike_on_lava():
    pytest.importorskip("safetensors")
    pytest.importorskip("skimage")
    try:
        dnn = resnet18.pretrained(local_files_only=True)
    except FileNotFoundError:
        pytest.skip("needs timm/resnet18.a1_in1k in the Hugging Face cache")
    seen, unseen = resnet18.photos()
    images, others = resnet18.crops(seen, 256, 32), resnet18.crops(unseen, 200, 32)
    model = snnkit.convert(dnn, images, coding="graded", mean=resnet18.MEAN, std=resnet18.STD)
    assert model.provenance["within_tolerance"]
    assert model.provenance["split_layers"]
    assert resnet18.agreement(dnn, model, others) >= 0.98
    assert snnkit.verify(model, others[:1]).mismatches == 0
