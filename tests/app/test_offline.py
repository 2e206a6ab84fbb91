import json
import threading
from types import SimpleNamespace

import pytest

from app.cli.offline import analyze_each
from harness.images import encode_zip, get_small_fields
from models.errors import SmearscopeError, UnreadableImageError
from reporting.specimen import SpecimenDetails
from tests.reporting.factories import make_field


@pytest.mark.parametrize("field_counts", [[4], [1, 1], [3, 2, 3]])
def test_each_analyzes_all_files_on_one_full_thread_pool(tmp_path, capsys, field_counts):
    barrier, threads = threading.Barrier(2, timeout=30), set()

    def analyze_in_pairs(*_):
        threads.add(threading.current_thread())
        barrier.wait()
        return make_field(100).findings

    paths = [tmp_path / f"{index}.zip" for index in range(len(field_counts))]
    for path, field_count in zip(paths, field_counts, strict=True):
        path.write_bytes(encode_zip({f"{index}.jpg": get_small_fields(1)[0] for index in range(field_count)}))
    analyze_each(SimpleNamespace(analyze=analyze_in_pairs, max_concurrency=2), paths, SpecimenDetails(), None)
    assert [len(json.loads(line)["images"]) for line in capsys.readouterr().out.splitlines()] == field_counts
    assert len(threads) == 2


def test_each_prints_no_partial_report_for_a_file_with_a_failed_field(tmp_path, capsys):
    def analyze_or_raise(_, filename, *__):
        if filename.endswith("corrupt.jpg"):
            raise UnreadableImageError(filename, "corrupt")
        return make_field(100).findings

    (image,) = get_small_fields(1)
    (tmp_path / "a.zip").write_bytes(encode_zip(dict.fromkeys(["1.jpg", "corrupt.jpg", "3.jpg"], image)))
    (tmp_path / "b.jpg").write_bytes(image)
    analyzer = SimpleNamespace(analyze=analyze_or_raise, max_concurrency=2)
    with pytest.raises(SmearscopeError, match="1 of 2 files"):
        analyze_each(analyzer, sorted(tmp_path.iterdir()), SpecimenDetails(), None)
    output = capsys.readouterr()
    assert [image["filename"] for image in json.loads(output.out)["images"]] == ["b.jpg"]
    assert "a.zip/corrupt.jpg: corrupt" in output.err
