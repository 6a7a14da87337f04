"""Names that Vega, SVG or a terminal would take for something else."""

from unittest.mock import Mock

import pandas as pd
import pytest
import vl_convert

from ctxq_assets.commands.terminal import say
from ctxq_assets.report.escaping import RESERVED_BY_VEGA, drawable, printable
from ctxq_assets.report.figures.style import Plot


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


def test_every_figure_takes_its_names_escaped():
    rows = pd.DataFrame({"arm": ["valueOf"], "round": ["if"], "name": ["toString"], "family": ["a\x07"], "genre": "g"})
    tables = Mock(side_effect=lambda *_: rows.copy(), round_label=str, rounds=["if"], genres=["g"])
    plot = Plot(tables, "")
    assert plot.rows.iloc[0].tolist() == ["valueOf ", "if ", "toString ", r"a\x07", "g"]
    assert plot.colour().to_dict()["scale"]["domain"] == ["valueOf "]


def test_a_name_cannot_command_the_terminal(capsys):
    say("the family a\x1b[2J")
    assert capsys.readouterr().out == "the family a\\x1b[2J\n"


def test_ordinary_text_is_left_alone():
    assert drawable('café "語"\t\\ 👩‍💻\n') == 'café "語"\t\\ 👩‍💻\n'
    assert printable("a\x1b[2J\x07") == r"a\x1b[2J\x07"
