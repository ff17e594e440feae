"""RoiAlign on regions as a detector proposes them, against ONNX Runtime."""

import itertools

import numpy as np
from onnx_cases import one_node, runtime_outputs, unpassed, verify_on, write_case


def test_regions_of_any_size_inside_and_outside_the_image(tmp_path, device):
    random = np.random.default_rng(0)
    images = random.standard_normal((3, 5, 9, 11), dtype=np.float32)
    images[0, :, 0, 0] = np.inf  # a sample outside the image must not read some other pixel
    corners = random.uniform(6, 20, (12, 2))
    regions = np.hstack([corners, corners + random.uniform(0.2, 14, (12, 2))]).astype(np.float32)
    regions[:2] = [[-7, -5, 9, 8], [30, 30, 40, 40]]
    batch = np.array([1, 2] * 6)
    folders = []
    for mode, ratio, transform in itertools.product(
        ["avg", "max"], [0, 3], ["half_pixel", "output_half_pixel"]
    ):
        model, inputs = one_node(
            *("RoiAlign", [images, regions, batch]),
            **{"mode": mode, "sampling_ratio": ratio, "coordinate_transformation_mode": transform},
            **{"output_height": 2, "output_width": 3, "spatial_scale": 0.5},
        )
        case = [(inputs, runtime_outputs(model, inputs))]
        folders.append(write_case(tmp_path / f"{mode}-{ratio}-{transform}", model, case))
    assert unpassed(verify_on(device, folders)) == []


def test_no_regions_and_enough_for_several_parts(tmp_path, device):
    random = np.random.default_rng(0)
    image = random.standard_normal((1, 256, 12, 12), dtype=np.float32)
    folders = []
    for count in (0, 37):
        regions = np.sort(random.uniform(0, 12, (count, 2, 2)), 1).astype(np.float32)
        model, inputs = one_node(
            *("RoiAlign", [image, regions.reshape(count, 4), np.zeros(count, np.int64)]),
            **{"output_height": 7, "output_width": 7, "sampling_ratio": 2},
        )
        case = [(inputs, runtime_outputs(model, inputs))]
        folders.append(write_case(tmp_path / str(count), model, case))
    assert unpassed(verify_on(device, folders)) == []
