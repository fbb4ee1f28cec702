import csv
import json
import sys
from io import BytesIO, StringIO, TextIOWrapper

import pyarrow as pa
import pytest
from markdown_it import MarkdownIt

import embedgeom
from embedgeom.cli import main
from embedgeom.tables.export import write_csv, write_json, write_latex, write_markdown

TABLE = pa.table(
    {
        "variant": ["default", "default"],
        "space_a": ["[a_b] 5% & \\input{x}", "<b>*x*</b> | _y_ $z$\n"],
        "p": [3.25e-7, None],
        "rho": [-0.87412, 1.0],
        "empty": pa.array([None, None], pa.float64()),
    }
)


def written(write):
    write(TABLE, file := StringIO())
    return file.getvalue()


def test_latex_is_a_booktabs_table_of_text_and_numbers():
    assert written(write_latex).splitlines() == [
        r"\begin{tabular}{lrr}",
        r"\toprule",
        r"space\_a & p & rho \\",
        r"\midrule",
        r"{[}a\_b] 5\% \& \textbackslash{}input\{x\} & $3.25 \times 10^{-7}$ & $-0.8741$ \\",
        r"\textless{}b\textgreater{}{*}x{*}\textless{}/b\textgreater{} \textbar{} \_y\_ \$z\$ "
        r" & -- & $1$ \\",
        r"\bottomrule",
        r"\end{tabular}",
    ]


def test_markdown_cells_render_as_the_text_that_they_hold():
    tokens = MarkdownIt().enable("table").parse(written(write_markdown))
    cells = [[(c.type, c.content) for c in t.children] for t in tokens if t.type == "inline"]
    first, second = (name.strip() for name in TABLE["space_a"].to_pylist())
    expected = ["space_a", "p", "rho", first, "3.25e-07", "-0.8741", second, "-", "1"]
    assert cells == [[("text", each)] for each in expected]


class Terminal(StringIO):
    def isatty(self):
        return True


CONTROLS = "a\x1b]0;title\x07\x9b2J\r"


@pytest.mark.parametrize("write", [write_csv, write_json, write_latex, write_markdown])
def test_a_terminal_gets_no_control_characters(write):
    write(pa.table({"item": [CONTROLS], CONTROLS: [1]}), terminal := Terminal())
    assert "title" in terminal.getvalue()
    assert terminal.getvalue().replace("\n", "").isprintable()


def test_a_file_gets_each_id_as_it_is():
    table = pa.table({"item": [CONTROLS + "\n"]})
    write_csv(table, file := StringIO(newline=""))
    file.seek(0)
    assert list(csv.DictReader(file)) == table.to_pylist()
    write_json(table, file := StringIO())
    assert json.loads(file.getvalue()) == table.to_pylist()


def test_a_pipe_gets_utf_8_whatever_the_code_page(tmp_path, monkeypatch):
    embedgeom.run({"声": [[1, 0], [0, 1], [1, 1]]}, jobs=["neighbors"], out=tmp_path)
    monkeypatch.setattr(sys, "argv", ["embedgeom", "show", str(tmp_path), "spaces", "--format=csv"])
    monkeypatch.setattr(sys, "stdout", pipe := TextIOWrapper(BytesIO(), "cp1252"))
    with pytest.raises(SystemExit, match="0"):
        main()
    pipe.flush()
    assert "声".encode() in pipe.buffer.getvalue()
