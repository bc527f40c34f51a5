"""The forms that `--image` takes."""

import gzip
import json
import tarfile

import pytest

from envaudit.formats import zstandard
from envaudit.images import ImageMissing, Images
from envaudit.images.oci import ImageFault
from envaudit.images.store import LayerStore
from envaudit.model.progress import silent
from tests.containers.support import Blobs, digest, layer
from tests.support import write_files

LAYERS = layer({"a": "1"}), layer({"b": "2"})


@pytest.fixture
def get(tmp_path):
    def get(path, name="maze:1", given=None):
        store = LayerStore(tmp_path / "store", 1, 60)
        return Images(store, {given or name: path}, lambda _: False, silent).get(name)

    return get


def contents(image):
    return tuple(file.read_bytes() for file in image.layers)


@pytest.mark.parametrize("pack", [bytes, gzip.compress, zstandard.library().compress])
def test_a_layout_as_a_folder_or_an_archive(tmp_path, get, pack):
    blobs = Blobs()
    other = blobs.image(LAYERS[0], architecture="s390x")
    index = blobs.index(other, blobs.image(*LAYERS, pack=pack, User="player"))
    (tmp_path / "packed").write_bytes(pack(layer(blobs.layout(index))))
    for path in (tmp_path / "packed", write_files(tmp_path / "layout", blobs.layout(index))):
        image = get(path, "docker.io/library/maze:1", given="maze:1")
        assert (image.digest, contents(image)) == (index["digest"], LAYERS)
        assert image.settings.user == "player"


def test_one_of_several_images_is_chosen_by_its_tag(tmp_path, get):
    blobs = Blobs()
    tagged = [
        blobs.image(content) | {"annotations": {"org.opencontainers.image.ref.name": str(number)}}
        for number, content in enumerate(LAYERS)
    ]
    layout = write_files(tmp_path / "layout", blobs.layout(*tagged))
    assert contents(get(layout, "maze:1")) == LAYERS[1:]
    with pytest.raises(ImageFault, match="2 images, of which 0"):
        get(layout, "maze:2")


def test_a_full_name_counts_before_a_tag(tmp_path, get):
    blobs = Blobs()
    listed = [
        blobs.image(content)
        | {
            "annotations": {
                "io.containerd.image.name": f"docker.io/library/{name}:latest",
                "org.opencontainers.image.ref.name": "latest",
            }
        }
        for name, content in zip(("maze", "pong"), LAYERS, strict=True)
    ]
    layout = write_files(tmp_path / "layout", blobs.layout(*listed))
    assert contents(get(layout, "pong")) == LAYERS[1:]
    with pytest.raises(ImageFault):
        get(layout, "chess")


def test_a_docker_save_archive(tmp_path, get):
    config = json.dumps({"rootfs": {"diff_ids": [*map(digest, LAYERS)]}, "config": None})
    listed = [{"Config": "c.json", "RepoTags": None, "Layers": ["1/layer.tar", "2/layer.tar"]}]
    files = {"manifest.json": json.dumps(listed), "c.json": config}
    (tmp_path / "saved").write_bytes(
        layer(files | dict(zip(listed[0]["Layers"], LAYERS, strict=True)))
    )
    image = get(tmp_path / "saved")
    assert (image.digest, contents(image)) == (digest(config.encode()), LAYERS)


def test_a_folder_keeps_its_links_and_its_digest(tmp_path, get):
    root = write_files(tmp_path / "root", {"bin/tool": "1"})
    (root / "out").symlink_to(tmp_path)
    image = get(root)
    with tarfile.open(image.layers[0]) as archive:
        assert {m.name: m.uid for m in archive} == dict.fromkeys(
            [".", "./bin", "./bin/tool", "./out"], 0
        )
    assert get(root).digest == image.digest
    write_files(root, {"bin/tool": "2"})
    assert get(root).digest != image.digest


def test_a_pinned_image_needs_those_very_bytes(tmp_path, get):
    blobs = Blobs()
    layout = write_files(tmp_path / "layout", blobs.layout(listed := blobs.image(*LAYERS)))
    assert get(layout, f"maze:1@{listed['digest']}", given="maze:1").digest == listed["digest"]
    with pytest.raises(ImageMissing, match="is pinned"):
        get(layout, f"maze:1@{digest(b'')}", given="maze:1")


def test_an_altered_layer_is_refused_and_an_altered_cache_is_mended(tmp_path, get):
    blobs = Blobs()
    files = blobs.layout(blobs.image(LAYERS[0], pack=bytes))
    altered = files | {f"blobs/sha256/{digest(LAYERS[0])[7:]}": LAYERS[1]}
    with pytest.raises(ImageFault, match="does not have that digest"):
        get(write_files(tmp_path / "altered", altered))
    get(write_files(tmp_path / "layout", files)).layers[0].write_bytes(LAYERS[1])
    assert contents(get(tmp_path / "layout")) == LAYERS[:1]


def test_layers_that_expand_too_far_together_are_refused(tmp_path, get):
    blobs = Blobs()
    listed = blobs.image(*(layer({name: bytes(600_000)}) for name in "ab"))
    with pytest.raises(ImageMissing, match="larger than 1 MiB"):
        get(write_files(tmp_path / "layout", blobs.layout(listed)))


@pytest.mark.parametrize("content", [b"", b"text", gzip.compress(LAYERS[0])[:-20]])
def test_what_is_no_image_is_a_fault_that_names_the_file(tmp_path, get, content):
    (tmp_path / "given").write_bytes(content)
    with pytest.raises(ImageFault, match="given cannot be used"):
        get(tmp_path / "given")
