import numpy as np
from PIL import Image

from training.datasets.coco import read_split, write_source
from training.datasets.importers.mpidb import import_mpidb
from training.datasets.labels import UNKNOWN


def test_mp_idb_is_imported_by_slide_with_its_stages(tmp_path):
    mask = np.zeros((300, 400), np.uint8)
    mask[200:220, 30:60] = mask[10:20, 300:310] = 255
    mask[100, 100] = 255
    stems_by_species = {"Vivax": ["1-0001-G_R", "1-0002-T", "1-0003-G_R_T", "2-0001-R"], "Falciparum": ["3-0001-R"]}
    for species, stems in stems_by_species.items():
        for stem in stems:
            for file_name in (f"img/{stem}.jpg", f"gt/{stem}_R.tif"):
                path = tmp_path / "published" / species / file_name
                path.parent.mkdir(parents=True, exist_ok=True)
                Image.fromarray(mask).save(path)
    existing_test_image = {"file_name": "x", "split": "test", "group": "3"}
    write_source(tmp_path / "data" / "mpidb", [(existing_test_image, [])], [])

    import_mpidb(tmp_path / "published", tmp_path / "data")
    train = read_split(tmp_path / "data", "train")
    assert [image.labels.stage.tolist() for image in train] == [[3, 0], [1, 1], [UNKNOWN] * 2]
    assert train[0].labels.xyxy.tolist() == [[30, 200, 60, 220], [300, 10, 310, 20]]
    test_slides = {(image.group, image.species) for image in read_split(tmp_path / "data", "test") if image.species}
    assert test_slides == {("2", "vivax"), ("3", "falciparum")}
