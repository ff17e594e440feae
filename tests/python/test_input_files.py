"""Files as people have them give the same result as clean ones, or a message with the cause."""

import io
import json
import zipfile

import numpy as np
import onnx
import pytest
import safetensors.numpy
import tiny_models
from PIL import Image, ImageOps

RANDOM = np.random.default_rng(0)
VALUES = RANDOM.integers(-100, 100, (2, 3, 4)).astype(np.float32)
RAW = ["--image-mean", 0, "--image-std", 1, "--image-crop", 1]


@pytest.fixture
def seen(netlap, tmp_path):
    """What a model that returns its input sees."""

    def run(shape, *options, dtype=np.float32, status=0):
        model = tiny_models.identity(tmp_path / "identity.onnx", shape, dtype)
        output = tmp_path / "y.npz"
        done = netlap("run", model, "--device", "cpu", "-o", output, *options, status=status)
        return np.load(output)["y"] if status == 0 else done.stderr

    return run


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["<f4", ">f4", "<f8", ">f8", "<f2", ">i2", "<i8", "i1"])
def test_npy_in_any_type_and_order(seen, tmp_path, dtype, order):
    np.save(tmp_path / "x.npy", VALUES.astype(dtype, order=order))
    np.testing.assert_array_equal(seen([2, 3, 4], "-i", tmp_path / "x.npy"), VALUES)


@pytest.mark.parametrize("version", [(2, 0), (3, 0)])
def test_later_npy_versions_under_an_odd_name(seen, tmp_path, version):
    path = tmp_path / "a=b größe 1.NPY"
    with path.open("wb") as file:
        np.lib.format.write_array(file, VALUES, version)
    np.testing.assert_array_equal(seen([2, 3, 4], "-i", path), VALUES)
    np.testing.assert_array_equal(seen([2, 3, 4], "-i", f"x={path}"), VALUES)


@pytest.mark.parametrize(
    "value", [np.float32(2.5), np.zeros((0, 3), np.float32), np.array([True, False]), np.uint8([9])]
)
def test_scalars_empty_arrays_and_small_types_come_back(seen, tmp_path, value):
    np.save(tmp_path / "x.npy", value)
    result = seen(value.shape, "-i", tmp_path / "x.npy", dtype=value.dtype)
    np.testing.assert_array_equal(result, value, strict=True)


@pytest.mark.parametrize(
    ("shape", "text", "expected"),
    [
        ([], "85", np.int64(85)),
        (["batch"], "-9007199254740993", np.int64([-9007199254740993])),
        ([3], "0.667, 1, 8e-1", np.float32([0.667, 1, 0.8])),
        (["batch", "tokens"], "5,6,7", np.int32([[5, 6, 7]])),
        (["points", 2], "[1,2,3,4]", np.float16([[1, 2], [3, 4]])),
        (["a", "b"], "[[1,2],[3,4]]", np.int64([[1, 2], [3, 4]])),
        ([2, 2], "1", np.ones((2, 2), np.float32)),
        ([1], "true", np.array([True])),
    ],
)
def test_a_small_input_can_be_written_out(seen, shape, text, expected):
    result = seen(shape, "-i", f"x={text}", dtype=expected.dtype)
    np.testing.assert_array_equal(result, expected, strict=True)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ("x=1,2", "must be u8[3]"),
        ("x=1.5", "cannot hold"),
        ("x=300", "cannot hold"),
        ("x=1,,2", "expected values such as"),
        ("x=[[1],[2,3]]", "expected values such as"),
        ("x=[1,[2],3]", "expected values such as"),
        ("x=[]", "must be u8[3]"),
        ("z=1", 'no input "z"'),
    ],
)
def test_values_that_do_not_fit_are_refused(seen, given, cause):
    assert cause in seen([3], "-i", given, dtype=np.uint8, status=2)


def test_floats_become_integers_only_if_nothing_is_lost(seen, tmp_path):
    np.save(tmp_path / "whole.npy", np.array([1.0, 7.0]))
    np.save(tmp_path / "half.npy", np.array([1.0, 7.5]))
    assert seen([2], "-i", tmp_path / "whole.npy", dtype=np.int64).tolist() == [1, 7]
    assert "cannot hold" in seen([2], "-i", tmp_path / "half.npy", dtype=np.int64, status=2)


def zipped_on_a_mac(path):
    np.savez(path, x=VALUES)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("__MACOSX/._x.npy", "resource fork")
        archive.writestr("notes.txt", "hello")


ARCHIVES = {
    "plain.npz": lambda path: np.savez(path, x=VALUES),
    "compressed.npz": lambda path: np.savez_compressed(path, x=np.asfortranarray(VALUES, ">f8")),
    "unnamed.npz": lambda path: np.savez(path, VALUES),
    "training.npz": lambda path: np.savez(path, x=VALUES, target=np.zeros(2)),
    "mac.npz": zipped_on_a_mac,
    "x.SAFETENSORS": lambda path: safetensors.numpy.save_file({"x": VALUES}, path, {"a": "b"}),
}


@pytest.mark.parametrize("name", ARCHIVES)
def test_archives(seen, tmp_path, name):
    ARCHIVES[name](tmp_path / name)
    np.testing.assert_array_equal(seen([2, 3, 4], "--inputs", tmp_path / name), VALUES)


def test_a_tensor_proto(seen, tmp_path):
    onnx.save_tensor(onnx.numpy_helper.from_array(VALUES), tmp_path / "x.pb")
    np.testing.assert_array_equal(seen([2, 3, 4], "-i", tmp_path / "x.pb"), VALUES)


def npy_bytes(value):
    buffer = io.BytesIO()
    np.save(buffer, value)
    return buffer.getvalue()


def npz_bytes(**arrays):
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)
    return buffer.getvalue()


def photo(width=61, height=45):
    patches = Image.fromarray(np.random.default_rng(1).integers(0, 256, (5, 7, 3), np.uint8))
    return patches.resize((width, height), Image.Resampling.BICUBIC)


def image_bytes(kind):
    buffer = io.BytesIO()
    photo().save(buffer, kind)
    return buffer.getvalue()


LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a21\nsize 12345\n"
BAD_FILES = [
    ("x.npy", b"", "is empty"),
    ("x.npy", LFS_POINTER, "git lfs pull"),
    ("x.npy", npy_bytes(VALUES)[:-5], "takes 96 bytes, but the file holds 91"),
    ("x.npy", npy_bytes(VALUES).replace(b"(2, 3, 4), }      ", b"(99999999999,4), }"), "takes"),
    ("x.npy", npy_bytes(np.array([{}])), "pickled"),
    ("x.npy", npy_bytes(VALUES.astype(np.complex64)), '"c8"'),
    ("x.npy", npz_bytes(x=VALUES), "name it .npz"),
    ("x.npz", npz_bytes(x=VALUES)[:-30], "cut short"),
    ("x.npz", npz_bytes(x=VALUES).replace(VALUES.tobytes(), bytes(96)), "checksum"),
    ("x.safetensors", safetensors.numpy.save({"x": VALUES})[:-1], "cut short"),
    ("x.safetensors", b"<!DOCTYPE html><title>404</title>", "web page"),
    ("x.jpg", image_bytes("JPEG")[:-200], "Premature end"),
    ("x.png", image_bytes("PNG")[:-200], "cut short"),
    ("x.jpg", image_bytes("GIF"), "neither a JPEG nor a PNG"),
    ("x.csv", b"1,2,3", ".npy"),
]


@pytest.mark.parametrize(("name", "content", "cause"), BAD_FILES, ids=[c[2] for c in BAD_FILES])
def test_a_bad_file_is_named_with_its_fault(seen, tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    option = "--inputs" if name.endswith(("npz", "safetensors")) else "-i"
    message = seen([3, "height", "width"], option, tmp_path / name, status=2)
    assert name in message
    assert cause in message


def test_a_git_lfs_pointer_in_place_of_a_model(netlap, tmp_path):
    (tmp_path / "model.onnx").write_bytes(LFS_POINTER)
    assert "git lfs pull" in netlap("run", tmp_path / "model.onnx", status=2).stderr


def test_a_model_over_2_gib_is_told_so(netlap, tmp_path):
    with open(tmp_path / "model.onnx", "wb") as sparse:
        sparse.truncate(5 << 29)
    said = netlap("inspect", tmp_path / "model.onnx", status=2).stderr
    assert "2.50 GiB" in said and "under 2 GiB" in said and "external data" in said


def expect_pixels(seen, path, expected, levels=0):
    pixels = seen([1, "height", "width", 3], "-i", path, dtype=np.uint8)
    np.testing.assert_allclose(pixels[0].astype(int), np.asarray(expected), atol=levels, rtol=0)


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "LA", "P", "1"])
def test_png_in_any_mode(seen, tmp_path, mode):
    photo().convert(mode).save(tmp_path / "photo.PNG")
    expect_pixels(seen, tmp_path / "photo.PNG", Image.open(tmp_path / "photo.PNG").convert("RGB"))


def test_png_of_16_bits(seen, tmp_path):
    grey = photo().convert("L")
    Image.fromarray(np.asarray(grey).astype(np.uint16) * 257).save(tmp_path / "deep.png")
    expect_pixels(seen, tmp_path / "deep.png", grey.convert("RGB"))


@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
def test_jpeg_in_any_mode(seen, tmp_path, mode, progressive):
    path = tmp_path / "misnamed.png"
    photo().convert(mode).save(path, "JPEG", progressive=progressive)
    expect_pixels(seen, path, Image.open(path).convert("RGB"), levels=1)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(("name", "byte_order"), [("photo.jfif", ">"), ("photo.png", "<")])
def test_exif_rotation(seen, tmp_path, name, byte_order, orientation):
    exif = Image.Exif()
    exif.endian = byte_order
    exif[0x112] = orientation
    photo().save(tmp_path / name, exif=exif)
    upright = ImageOps.exif_transpose(Image.open(tmp_path / name))
    expect_pixels(seen, tmp_path / name, upright, levels=1)


@pytest.mark.parametrize("size", [16, 100])
def test_an_image_is_cropped_resized_and_normalised_as_for_imagenet(seen, tmp_path, size):
    photo(96, 64).save(tmp_path / "photo.png")
    resized = photo(96, 64).resize((size, size), Image.Resampling.BILINEAR, box=(20, 4, 76, 60))
    expected = (np.asarray(resized) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    batch = seen(["batch", 3, size, size], "-i", tmp_path / "photo.png", "--batch", 2)
    one_level = 1 / 255 / 0.224 + 1e-6  # Pillow rounds after each axis, and we compute in FP32
    np.testing.assert_allclose(batch, [expected.transpose(2, 0, 1)] * 2, atol=one_level)


def test_an_image_for_a_grey_input_or_with_stated_scaling(seen, tmp_path):
    photo().save(tmp_path / "photo.png")
    grey = seen([1, 1, 45, 61], "-i", tmp_path / "photo.png")
    np.testing.assert_allclose(grey[0, 0] * 255, np.asarray(photo().convert("L")), atol=0.51)
    raw = seen([45, 61, 3], "-i", tmp_path / "photo.png", *RAW)
    np.testing.assert_allclose(raw * 255, np.asarray(photo()), atol=1e-3)


LABEL_FILES = [
    ("plain.txt", "cat\nsea lion\nÖlkäfer, black\n"),
    ("windows.txt", "\ufeffcat\r\n\r\nsea lion \r\nÖlkäfer, black"),
    ("numbered.txt", "2: Ölkäfer, black\n0: cat\n1: sea lion\n"),
    ("sheet.csv", 'index,name\n0,cat\n,\n1,sea lion\n2,"Ölkäfer, black"\n'),
    ("sheet.csv", "0;cat\r1;sea lion\r2;Ölkäfer, black\r"),
    ("sheet.csv", 'sep=,\nOur classes\n"0","cat"\n"1.0","sea lion"\n"2","Ölkäfer, black"\n'),
    ("sheet.csv", 'name,index\n"Ölkäfer, black",2\ncat,0\nsea lion,1\n'),
    ("sheet.tsv", "0\tcat\n1\tsea lion\n2\tÖlkäfer, black\n\t\n"),
    ("ids.csv", '0,n0212,cat\n1,n0207,sea lion\n2,n0216,"Ölkäfer, black"\n'),
    ("spaces.csv", "index,name,count\n0, cat ,12\n1,sea lion,7\n2,Ölkäfer, black,3\n"),
    ("ids.txt", "n0212\tcat\nn0207\tsea lion\nn0216\tÖlkäfer, black\n"),
    ("counts.csv", "cat;120;0\nsea lion;7;1\nÖlkäfer, black;7;2\n"),
    ("from one.csv", "1,cat\n2,sea lion\n3,Ölkäfer, black\n"),
    ("pandas.csv", ",Latin,Class name\n0,Felis,cat\n1,,sea lion\n2,Meloe,Ölkäfer, black\n"),
    ("titled.tsv", "label\tnote\ncat\tpet\nsea lion\twild\nÖlkäfer, black\twild\n"),
    ("list.json", '\ufeff["cat", "sea lion", "Ölkäfer, black"]'),
    ("config.json", '{"id2label": {"0": "cat", "2": "Ölkäfer, black", "1": "sea lion"}}'),
]


@pytest.mark.parametrize(("name", "text"), LABEL_FILES)
def test_label_files(netlap, tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    scores = np.float32([[1, 0, 3]])
    np.save(tmp_path / "x.npy", scores)
    model = tiny_models.identity(tmp_path / "identity.onnx", [1, 3])
    options = ["-i", tmp_path / "x.npy", "--labels", tmp_path / name, "--json", "-"]
    classes = json.loads(netlap("run", model, "--device", "cpu", *options).stdout)["classes"][0]
    ranking = [(entry["index"], entry["label"]) for entry in classes]
    assert ranking == [(2, "Ölkäfer, black"), (0, "cat"), (1, "sea lion")]
    assert classes[0]["probability"] == pytest.approx(np.exp(3) / np.exp(scores).sum())


@pytest.mark.parametrize(
    "text",
    [
        "0,cat,pet\n1,seal,wild\n",
        "0, cat, pet\n1, seal, wild\n",
        "0\tcat\tpet\n1\tseal\n",
        "cat;pet;0\nseal;wild;1\n",
        "cat,pet\nseal,wild\n",
        "cat\tpet\nseal\n",
        "0 cat\tpet\n1 seal\twild\n",
    ],
)
def test_an_extra_column_of_labels_is_named(netlap, tmp_path, text):
    (tmp_path / "labels.txt").write_text(text)
    said = netlap("run", "gemm:m=1,n=2,k=4", "--labels", tmp_path / "labels.txt", status=2).stderr
    assert '"pet"' in said and "extra column" in said


def test_labels_of_another_count_are_not_shown(netlap, tmp_path):
    (tmp_path / "labels.txt").write_text("background\ncat\ndog\n")
    done = netlap("run", "gemm:m=1,n=2,k=4", "--device", "cpu", "--labels", tmp_path / "labels.txt")
    assert "3 labels for 2 classes" in done.stderr
    assert "cat" not in done.stdout
