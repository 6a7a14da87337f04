"""Names that Vega, SVG, a spreadsheet, LaTeX or a terminal would take for something else."""

import pytest
import vl_convert

from ctxq_assets.commands.terminal import say
from ctxq_assets.report.escaping import RESERVED_BY_VEGA, drawable, printable
from ctxq_assets.report.figure_files import save_figures
from ctxq_assets.report.figures.drawing import Drawing
from ctxq_assets.report.figures.layouts import LINE, listing
from ctxq_assets.report.figures.marks import mark, number
from ctxq_assets.report.text_tables import TextTable


def points_drawn(name):
    encoding = {"y": {"field": "name", "sort": [name]}, "color": {"field": "name", "scale": {"domain": [name]}}}
    spec = {
        "data": {"values": [{"name": name}]},
        "transform": [{"filter": {"field": "name", "equal": name}}],
        "mark": "point",
        "encoding": encoding,
    }
    svg = vl_convert.vegalite_to_svg(spec)
    vl_convert.svg_to_pdf(svg)
    return svg.count('aria-roledescription="point"')


@pytest.mark.parametrize("name", [*sorted(RESERVED_BY_VEGA), "a\x1b[0m", "a\u2028b", "a\uffff"])
def test_a_name_that_breaks_a_figure_is_drawn_once_escaped(name):
    if name in ("toString", "if"):  # a control character is not tried as it is, since it aborts the whole process
        with pytest.raises(ValueError):
            points_drawn(name)
    assert points_drawn(drawable(name)) == 1


def test_every_figure_takes_its_names_escaped_and_its_csv_has_no_formula(tmp_path):
    rows = [{"genre": "valueOf", "family": family, "skill": -0.5} for family in ("a\x07", "=1+1", " @x", "語")]
    marks = listing(rows, "family", [mark("point", LINE | {"x": number("skill")})])
    assert not save_figures({"families": Drawing("", [], rows, marks, ("genre",))}, tmp_path)
    assert r">a\x07<" in (svg := (tmp_path / "families.svg").read_text()) and ">語<" in svg
    saved = (tmp_path / "families.csv").read_text().splitlines()
    assert saved[2:4] == ["valueOf,'=1+1,-0.5", "valueOf,' @x,-0.5"]


def test_a_name_is_text_in_latex():
    table = TextTable(["Contrast", "Gap"], [[r"[a_b]&\input{x}%", "-0.1"]])
    assert r"{[}a\_b]\&\textbackslash{}input\{x\}\% & $-$0.1 \\" in table.as_latex("one\nline").splitlines()[5]


def test_a_name_cannot_command_the_terminal(capsys):
    say("the family a\x1b[2J")
    assert capsys.readouterr().out == "the family a\\x1b[2J\n"


def test_ordinary_text_is_left_alone():
    assert drawable('café "語"\t\\ 👩‍💻\n') == 'café "語"\t\\ 👩‍💻\n'
    assert printable("a\x1b[2J\x07") == r"a\x1b[2J\x07"
