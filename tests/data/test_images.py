"""MNIST and CIFAR-10, in the forms in which people have them."""

import gzip
import io
import tarfile
import zipfile

import numpy as np
import pytest

from fuselet import data

PIXELS = np.random.RandomState(0).randint(256, size=(5, 3, 32, 32), dtype=np.uint8)
DIGITS, LABELS = PIXELS[:, :1, :28, :28], np.array([3, 1, 4, 9, 0], np.uint8)
IMAGES_FILE, LABELS_FILE = "train-images-idx3-ubyte", "train-labels-idx1-ubyte"


def idx(values):
    return (
        bytes([0, 0, 8, values.ndim]) + np.array(values.shape, ">u4").tobytes() + values.tobytes()
    )


MNIST = {IMAGES_FILE: idx(DIGITS[:, 0]), LABELS_FILE: idx(LABELS)}
CIFAR = {f"data_batch_{n + 1}.bin": bytes([LABELS[n]]) + PIXELS[n].tobytes() for n in range(5)}


def renamed(files, rename, change=bytes):
    name_of = rename.format if isinstance(rename, str) else rename
    return {name_of(name): change(content) for name, content in files.items()}


def tarred(files):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return packed.getvalue()


def zipped(files):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return packed.getvalue()


def put(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)
    return root


def assert_holds(dataset, pixels):
    images, labels = next(iter(data.DataLoader(dataset, 8, shuffle=False)))
    assert (dataset[1][0].dtype, dataset[1][1].dtype) == (np.float32, np.int32)
    np.testing.assert_allclose(images, pixels / 255, rtol=1e-6)
    assert labels.tolist() == LABELS.tolist()


GZIPPED = renamed(MNIST, "{}.gz", gzip.compress)
OTHER = MNIST | {LABELS_FILE: idx(LABELS[::-1])}
MNIST_FORMS = {
    "plain": MNIST,
    "gzipped": GZIPPED,
    "torchvision": renamed(MNIST | GZIPPED, "MNIST/raw/{}"),
    "dotted": renamed(MNIST, lambda name: name.replace("-idx", ".idx")),
    "a folder each": renamed(MNIST, "mnist/{0}/{0}"),
    "unpacked by a browser": renamed(MNIST, "{}.gz"),
    "packed twice": renamed(GZIPPED, "{}", gzip.compress),
    "downloaded again": renamed(MNIST, "{} (1).gz", gzip.compress),
    "upper case": renamed(MNIST, str.upper),
    "zipped on a Mac": {
        "archive.zip": zipped(GZIPPED | renamed(GZIPPED, "__MACOSX/._{}", lambda _: b"x"))
    },
    "beside fashion": renamed(MNIST, "MNIST/raw/{}")
    | renamed(MNIST, "FashionMNIST/{}", lambda _: b""),
    "two equal copies": renamed(MNIST, "mnist_a/{}") | renamed(GZIPPED, "mnist_b/{}"),
    "zipped with others": {
        "archive.zip": zipped(renamed(MNIST, "mnist/{0}/{0}") | renamed(OTHER, "other/{}"))
    },
    **{
        f"below {name}": renamed(MNIST, "MNIST/raw/{}") | renamed(OTHER, name + "/{}")
        for name in ("fmnist", "clothes", "mnist_rotated", "F-MNIST")
    },
}
ARCHIVE = tarred(renamed(CIFAR, "cifar-10-batches-bin/{}"))
CIFAR_FORMS = {
    "plain": CIFAR,
    "unpacked": renamed(CIFAR, "cifar-10-binary/cifar-10-batches-bin/{}"),
    "gzipped": renamed(CIFAR, "{}.gz", gzip.compress),
    "archive": {"cifar-10-binary.tar.gz": ARCHIVE},
    "tar in a folder": {"cifar10/cifar-10-binary.tar": gzip.decompress(ARCHIVE)},
}


@pytest.mark.parametrize("form", MNIST_FORMS)
def test_mnist(tmp_path, form):
    assert_holds(data.MNISTDataset(put(tmp_path, MNIST_FORMS[form])), DIGITS)


@pytest.mark.parametrize("form", CIFAR_FORMS)
def test_cifar(tmp_path, form):
    before = sorted(put(tmp_path, CIFAR_FORMS[form]).rglob("*"))
    assert_holds(data.CIFAR10Dataset(str(tmp_path)), PIXELS)
    assert sorted(tmp_path.rglob("*")) == before


def test_a_variant_is_read_if_it_is_the_root(tmp_path):
    put(tmp_path, renamed(MNIST, "fmnist/raw/{}") | {"f.zip": zipped(renamed(MNIST, "fmnist/{}"))})
    for root in "fmnist", "f.zip":
        assert_holds(data.MNISTDataset(tmp_path / root), DIGITS)


def test_the_test_sets_and_an_archive_as_root(tmp_path):
    put(tmp_path, renamed(MNIST, lambda name: name.replace("train", "t10k")))
    put(tmp_path, {"download": tarred({"test_batch.bin": b"".join(CIFAR.values())})})
    assert_holds(data.MNISTDataset(tmp_path, train=False), DIGITS)
    assert_holds(data.CIFAR10Dataset(tmp_path / "download", train=False), PIXELS)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({IMAGES_FILE: MNIST[IMAGES_FILE]}, f"lacks {LABELS_FILE}"),
        (renamed(MNIST, "FashionMNIST/raw/{}"), f"lacks {IMAGES_FILE}"),
        *((renamed(MNIST, name + "/{}"), "its own folder") for name in ("fmnist", "not_MNIST")),
        ({"archive.zip": zipped(renamed(MNIST, "fashion/{}"))}, "its own folder"),
        (renamed(MNIST, "mnist_a/{}") | renamed(OTHER, "mnist_b/{}"), "Name one"),
        (renamed(MNIST, "a/{}") | renamed(MNIST, "b/{}"), "Name one"),
        (MNIST | {IMAGES_FILE: MNIST[IMAGES_FILE][:-9]}, f"{IMAGES_FILE} is truncated"),
        (renamed(GZIPPED, "{}", lambda content: content[:-20]), "ubyte.gz is truncated"),
        (MNIST | {IMAGES_FILE: b"<!DOCTYPE html>"}, "a web page"),
        (MNIST | {IMAGES_FILE: MNIST[LABELS_FILE]}, "not an IDX file of images"),
        (MNIST | {LABELS_FILE: idx(LABELS[:4])}, "5 images, but .* 4 labels"),
    ],
)
def test_bad_mnist_is_explained(tmp_path, files, message):
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        data.MNISTDataset(put(tmp_path, files))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"cifar-10-batches-py/data_batch_1": b"\x80\x02"}, "pickles"),
        (dict(list(CIFAR.items())[:4]), "lacks data_batch_5.bin,"),
        (CIFAR | {"data_batch_2.bin": bytes(3000)}, "data_batch_2.bin is truncated"),
        (CIFAR | {"data_batch_2.bin": bytes([77]) * 3073}, "label 77"),
        ({"cifar-10-binary.tar.gz": ARCHIVE[:5000]}, "tar.gz is truncated"),
    ],
)
def test_bad_cifar_is_explained(tmp_path, files, message):
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        data.CIFAR10Dataset(put(tmp_path, files))
