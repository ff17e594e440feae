"""Writes a target's first corpus. Usage: seeds.py TARGET FOLDER"""

import gzip
import io
import json
import sys
import warnings
from pathlib import Path

import numpy as np
import safetensors.numpy
from onnx import numpy_helper
from onnx_cases import parse, write_case
from PIL import Image

VALUES = np.arange(36, dtype=np.uint8).reshape(3, 4, 3)


def saved(save, *args, **options):
    save(file := io.BytesIO(), *args, **options)
    return file.getvalue()


def with_stored_operands(model, inputs):
    """The target fills inputs with ones, so those that steer an operator become initializers."""
    graph = model.graph
    for declared, value in list(zip(graph.input, inputs))[1:]:
        if isinstance(value, np.ndarray | np.generic) and value.size <= 64:
            graph.initializer.append(numpy_helper.from_array(np.asarray(value), declared.name))
            graph.input.remove(declared)
    for output in graph.output:
        output.ClearField("type")
    graph.name = model.producer_name = ""
    return model


def onnx_seeds(_):
    from onnx.backend.test.case import node
    from test_onnx_damaged import BAD_MODELS
    from test_onnx_operators import FAMILIES, STEERED

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = [(case.model, case.data_sets[0][0]) for case in node.collect_testcases(None)]
    cases += [case for family in FAMILIES for case in family()]
    models = [with_stored_operands(*case) for case in cases]
    models += [parse(text) for text in STEERED.values()]
    models += [model for model, _ in BAD_MODELS.values()]
    return [model.SerializeToString() for model in models if model.ByteSize() < 3000]


def numpy_seeds(_):
    arrays = [VALUES, VALUES > 3, np.float16(1), np.zeros((0, 2)), np.asfortranarray(VALUES, ">f4")]
    archives = [saved(save, a=VALUES, b=VALUES > 3) for save in (np.savez, np.savez_compressed)]
    return [saved(np.save, array) for array in arrays] + archives


def capture_manifest(folder):
    """Also writes the rest of the capture."""
    x = np.ones(2, np.float32)
    model = parse("g (float[2] x) => (float[2] y) <float[2] w = {1, 1}> { y = Mul(x, w) }")
    write_case(folder, model, [([x], [x])])
    lists = {}
    for kind in ("activations", "gradients", "updated"):
        safetensors.numpy.save_file({"w": x}, folder / f"{kind}.safetensors")
        lists[kind] = [{"name": "w", "module": "m", "noise": 0.5, "step": 1}]
    optimizer = {"kind": "sgd", "lr": 0.1, "weight_decay": 0, "momentum": 0.9, "nesterov": False}
    optimizer |= {"betas": [0.9, 0.99], "epsilon": 1e-8}
    framework = {"name": "f", "version": "2", "device": "cpu", "gpu": False, "memory_format": ""}
    return lists | {
        "format": 1,
        "model": "m",
        "notes": ["n"],
        "precision": "fp16",
        "inputs": [{"name": "x", "layout": "strided", "strides": [2]}],
        "outputs": [{"name": "y", "noise": 0}],
        "training": {
            "loss": "y",
            "loss_scale": 1,
            "freeze_batch_norm": False,
            "optimizer": optimizer,
        },
        "framework": framework,
        "step_ms": {"median": 1, "min": 1, "p95": 1},
        "calls": [{"module": "", "nodes": ["n"], "forward": [{"name": "k", "ms": 1}]}],
    }


def json_seeds(folder):
    recorded = sorted((Path(__file__).parents[1] / "tools" / "recorded").glob("*.json"))
    profile = json.loads(recorded[0].with_name("tuned.json").read_text())
    profile["timeline"] = [{"op": 0, "kernel": "k", "start_ms": 0, "end_ms": 1}] * 2
    profile["findings"] = [{"op": "o", "cause": "c", "rows": [0], "ms": 1, "saving_ms": 0.5}]
    contents = [
        profile,
        capture_manifest(folder / "capture"),
        {"schema": 1, "choices": [{"layer": "conv", "winner": "eigen", "work": "Conv"}]},
        {"sampling_rate": 16000, "do_normalize": True},
        {"<pad>": 0, "|": 1, "A": 2, "b": 3, "é": 4},
        ["<blank>", " ", "a", "bc"],
    ]
    # The digest is that of no tensors at all.
    checkpoint = {"format": "netlap-checkpoint", "digest": "99aa06d3014798d86001c324468d497f"}
    checkpoint |= {"version": "1", "batch": "32", "data_samples": "4", "seed": "0", "shuffle": "on"}
    for key in ("position", "epoch_samples", "epoch_loss_sum", "epoch_skipped_steps"):
        checkpoint[key] = "12"
    return [
        *(json.dumps(content) for content in contents),
        *(path.read_bytes() for path in recorded if path.stat().st_size < 8192),
        safetensors.numpy.save({"a": VALUES, "b": VALUES > 3, "c": np.ones(2)}),
        safetensors.numpy.save({}, checkpoint),
    ]


def image_seeds(_):
    image, exif = Image.fromarray(VALUES), Image.Exif()
    for exif[0x112] in (3, 6):
        for mode in ("RGB", "RGBA", "L", "LA", "P", "1", "I;16"):
            yield saved(image.convert("L").convert(mode).save, "PNG", exif=exif)
        for mode in ("RGB", "L", "CMYK"):
            options = {"exif": exif, "optimize": True, "progressive": exif[0x112] == 3}
            yield saved(image.convert(mode).save, "JPEG", **options)


def idx_seeds(_):
    for array in (VALUES, VALUES[0, 0], np.zeros((2, 28, 28), np.uint8)):
        plain = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + bytes(array)
        yield from (plain, gzip.compress(plain), gzip.compress(plain, 0))


def labels_seeds(_):
    return [
        "\ufefftench\r\ngoldfish\r\n\r\n",
        'index,name\n0,cat\n1,"Käfer, 日本"\n',
        'cat;"0"\ndog;1.0\n',
        '["cat", ["n01", "dog"]]',
        '{"id2label": {"0": "cat", "1": "dog"}}',
    ]


def manifest_seeds(_):
    return [
        "\ufeffa.wav\tone two\r\n# remark\r\n\r\nb c.FLAC\tthree\r\n",
        'path,text\n"a,b.wav","he said ""no"""\n',
        "id;sentence;path\n1;Käfer;a.mp3\n",
        "a.ogg|one\nb.wav two\n",
    ]


def options_seeds(_):
    return [
        "model conv:c=4,k=2,h=8,w=8,kernel=3x1,stride=2,pad=1,dilation=2,groups=2\nlayout nchw",
        "model gemm:m=4,n=3,k=2\nprecision fp16\nworkspace-limit 512MiB\npin a=b\ntune off",
        "over k=2:64:x2\nbatch 2\ndim n=3\nshape x=2x3\nimage-mean 1,2,3\nimage-crop 0.5",
        "over k=1:9:2\nkeep-fp32 a.*\ntune-budget 1.5\nwarmup 0\nsample-rate 8000\nseed 1",
        "over n=1,2,3\nloss mse\noptimizer adamw\nlr 0.1\nschedule cosine\nfreeze 日本",
    ]


def main(target, folder):
    seeds = list(globals()[f"{target}_seeds"](folder))
    (folder / "corpus").mkdir(parents=True)
    for number, seed in enumerate(seeds):
        content = seed.encode() if isinstance(seed, str) else seed
        (folder / "corpus" / f"seed-{number}").write_bytes(content)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
