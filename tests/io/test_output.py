import pyarrow as pa
import pytest

from rocwise.core.schema import ReadOptions
from rocwise.io.formats import open_table
from rocwise.io.output import replace_atomically, write_table, write_text


def test_failed_write_keeps_the_existing_file_and_leaves_no_temporary_file(tmp_path):
    path = tmp_path / "summary.md"
    write_text(path, "old")
    with pytest.raises(KeyboardInterrupt), replace_atomically(path) as temporary_path:
        temporary_path.write_text("new")
        raise KeyboardInterrupt
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


def test_formulas_are_escaped_in_csv_and_unescaped_when_read(tmp_path):
    path, labels = tmp_path / "rows.csv", ["=1+1", "-1", "@cat"]
    write_table(path, [pa.record_batch({"label": labels, "=score": [0.25, 0.5, 0.75]})])
    expected_lines = ['"label","\'=score"', '"\'=1+1",0.25', '"-1",0.5', '"\'@cat",0.75']
    assert path.read_text().splitlines() == expected_lines
    table = open_table(path, ReadOptions())
    assert table.column_names == ["label", "=score"]
    assert table.read_column("label").to_pylist() == labels
