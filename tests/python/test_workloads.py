"""The networks that the benchmark builds."""

import pytest
import torch
from export import seeded_model


@pytest.mark.parametrize("name", ["timm.gmlp_ti16_224", "torchvision.vit_b_32"])
def test_a_head_that_its_library_starts_at_zero_still_tells_images_apart(name):
    with torch.no_grad():
        first, second = seeded_model(name)(torch.randn(2, 3, 224, 224))
    assert not torch.allclose(first, second)
