"""ONNX's own backend test cases."""

import warnings

import onnx
import pytest
from onnx.backend.test.case import model, node
from onnx_cases import unpassed, verify_on, write_case

# The case disagrees with the specification; docs/operators.md says how.
DISAGREEING = {"test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"}
# These cast floats that 4 bits cannot hold, which the specification leaves undefined.
DISAGREEING |= {
    f"test_{op}_{source}_to_{target}{form}"
    for op, form in (("cast", ""), ("castlike", ""), ("castlike", "_expanded"))
    for source in ("FLOAT", "FLOAT16")
    for target in ("INT4", "UINT4")
}
if tuple(map(int, onnx.__version__.split(".")[:2])) < (1, 24):  # which corrected these
    DISAGREEING |= {
        "test_maxunpool_export_with_output_shape",
        "test_resize_downsample_scales_cubic_align_corners",
        "test_resize_downsample_scales_linear_align_corners",
    }

T = onnx.TensorProto
ORDINARY = {T.BOOL, T.FLOAT16, T.BFLOAT16, T.FLOAT, T.DOUBLE}
ORDINARY |= {T.INT8, T.INT16, T.INT32, T.INT64, T.UINT8, T.UINT16, T.UINT32, T.UINT64}
ORDINARY |= {T.FLOAT8E4M3FN, T.FLOAT8E4M3FNUZ, T.FLOAT8E5M2, T.FLOAT8E5M2FNUZ, T.INT4, T.UINT4}


def has_ordinary_tensors(graph):
    return all(v.type.tensor_type.elem_type in ORDINARY for v in [*graph.input, *graph.output])


def is_in_scope(case):
    opsets = {entry.domain: entry.version for entry in case.model.opset_import}
    default_domain = all(n.domain == "" for n in case.model.graph.node)
    return default_domain and "" in opsets and has_ordinary_tensors(case.model.graph)


@pytest.fixture(scope="module")
def suite(tmp_path_factory):
    """Every case's folder, and the names of those in the default domain with ordinary tensors."""
    root = tmp_path_factory.mktemp("backend")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = [c for c in node.collect_testcases(None) + model.collect_testcases() if c.model]
    for case in cases:
        data_sets = case.data_sets if has_ordinary_tensors(case.model.graph) else [([], [])]
        write_case(root / case.name, case.model, data_sets)
    return sorted(root.iterdir()), {case.name for case in cases if is_in_scope(case)}


def test_backend_cases_pass_or_are_refused(suite, device):
    folders, in_scope = suite
    results = verify_on(device, folders)
    wrong = {name: r for name, r in results.items() if r["status"] not in ("passed", "refused")}
    assert set(wrong) <= DISAGREEING, unpassed(wrong)
    missed = {name: results[name] for name in in_scope if results[name]["status"] != "passed"}
    print(f"{len(in_scope) - len(missed)} of {len(in_scope)} cases in scope pass on {device}")
    assert len(missed) <= 0.03 * len(in_scope), unpassed(missed)
    reasons = ("unsupported operators", "is not supported", "random numbers", "is not a tensor")
    for name, result in results.items():
        if result["status"] == "refused":
            assert any(reason in result["message"] for reason in reasons), (name, result)
