"""What a notebook's user expects of cells: IPython's lines, rich output, several contexts and a restart."""

import io
import tarfile
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata

import pytest

from tests.support.installation import failure
from tests.support.waiting import until

PNG = b"\x89PNG\r\n"
RICH = """
class Rich:
    def __repr__(self): return 'rich'
    def _repr_html_(self): return '<b>é</b>'
    def _repr_json_(self): return {'a': [1, float('nan')]}, {'expanded': True}
    def _repr_pdf_(self): return b'%PDF\\xff'
    def _repr_latex_(self): return None
    def _repr_svg_(self): raise OSError('no ink')
    def _repr_mimebundle_(self, include, exclude): return {'text/markdown': '*a*'}
"""


@pytest.fixture(scope="module")
def data(site):
    with site.client() as client, client.workspace("data") as box:
        yield box


def test_ipython_is_loaded_only_when_needed_and_leaves_the_variables_alone(data):
    data.files.write("pdb.py", "raise RuntimeError")
    assert data.eval("import sys; In = 'mine'; 'IPython' in sys.modules", context="lazy").value == "False"
    assert data.eval("!true", context="lazy").error is None
    assert data.eval("In, _", context="lazy").value == "('mine', False)"
    assert data.eval("exit(3)", context="lazy").error.type == "SystemExit"
    data.files.delete("pdb.py")
    data.restart("lazy")


def test_shell_lines_see_variables_and_keep_their_streams_apart(data):
    cell = data.eval("word = 'hi'\nfor n in range(2):\n    !echo {word} $n; echo oops >&2; exit 4\n_exit_code")
    assert (cell.stdout, cell.stderr, cell.value) == ("hi 0\nhi 1\n", "oops\noops\n", "4")
    assert data.eval("lines = !printf 'a\\nb'\nlist(lines)").value == "['a', 'b']"
    stopped = data.eval("!sleep 3000\nprint('went on')", timeout_s=0.5)
    assert (stopped.ended, stopped.state_kept, stopped.stdout) == ("timeout", True, "")


def test_the_usual_magics_work(data):
    timed = data.eval("%%time\nx = 6\nx * 7")
    assert (timed.value, "Wall time" in timed.stdout) == ("42", True)
    data.eval("%%writefile tool.py\nanswer = 1")
    assert data.eval("%run tool.py\nanswer").value == "1"
    assert data.eval("%%bash\necho $((6 * 7))").stdout == "42\n"
    assert data.eval("%%capture kept\nprint('quiet')").stdout + data.eval("kept.stdout").value == "'quiet\\n'"
    assert "Return the number of items" in data.eval("len?").stdout
    moved = data.eval("%cd -q /tmp\n!pwd\n%cd -q /sandbox")
    assert (moved.stdout, moved.stderr) == ("/tmp\n", "")
    assert data.eval("%pip --version").stdout.startswith("pip ")
    data.eval("%load_ext autoreload\n%autoreload 2\nimport tool")
    data.exec(["sh", "-c", "echo 'answer = 22' > tool.py; touch -d tomorrow tool.py"])
    assert data.eval("tool.answer").value == "22"
    drawn = data.eval("%autoreload 0\n%matplotlib inline\nimport matplotlib.pyplot as plt\nplt.plot([1]); plt.show()")
    assert (len(drawn.figures), drawn.error, drawn.stderr) == (1, None, "")


def test_an_error_in_or_after_a_magic_is_the_cells_error(data):
    error = data.eval("\n\n!true\n1 / 0").error
    assert (error.type, error.line, "IPython" in error.traceback) == ("ZeroDivisionError", 4, False)
    data.files.write("bad.py", "raise KeyError(1)")
    cells = ("%%time\n1 / 0", "%run bad.py", "%no_such_magic", "%%bash\nexit 1", "x = = 1")
    kinds = ["ZeroDivisionError", "KeyError", "UsageError", "CalledProcessError", "SyntaxError"]
    assert [data.eval(code).error.type for code in cells] == kinds


def test_without_ipython_its_lines_are_an_error_that_says_so(box):
    for code in ("x = 1\n!ls", "%time 1", "%%bash\nls", "found = !ls"):
        assert "needs IPython, which this image does not have" in box.eval(code).error.message
    assert "IPython" not in box.eval("x = 5 % = 1").error.message
    assert box.eval("(7\n% 4)").value == "3"


def test_every_form_of_an_object_comes_back_in_any_image(box):
    cell = box.eval(f"{RICH}\nRich()")
    forms = {"text/plain": "rich", "text/markdown": "*a*", "text/html": "<b>é</b>", "application/pdf": b"%PDF\xff"}
    assert cell.displays == [forms | {"application/json": {"a": [1, None]}}]
    assert (cell.value, cell.error, cell.stderr) == ("rich", None, "Rich._repr_svg_ failed: OSError: no ink\n")
    plain = box.eval("from unittest.mock import Mock; display(Rich); Mock()")
    assert (plain.displays, plain.stdout, plain.stderr) == ([], "<class '__main__.Rich'>\n", "")


def test_a_display_that_is_too_large_is_flagged_and_leaves_room_for_the_next(box):
    cell = box.eval("for text in ('x' * 9_000_000, 'small'): display({'text/html': text}, raw=True)")
    assert (cell.displays, cell.displays_truncated) == ([{"text/html": "small"}], True)


def test_pillow_and_ipythons_display_show_their_objects(data):
    cell = data.eval("from PIL import Image; image = Image.new('RGB', (2, 2)); image.show(); image")
    assert ([figure[:6] for figure in cell.figures], cell.displays) == ([PNG, PNG], [])
    cell = data.eval(
        "import pandas; from IPython.display import Markdown, display\n"
        "frame = pandas.DataFrame({'a': [1]}); display(Markdown('# A'), frame, 5); frame.style"
    )
    assert (cell.displays[0]["text/markdown"], cell.tables[0].rows, cell.stdout) == ("# A", [[1]], "5\n")
    assert "<table" in cell.displays[1]["text/html"]


@pytest.mark.heavy
def test_a_plotly_figure_comes_as_its_json(data):
    with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w:gz", compresslevel=1) as tar:
        for file in (*metadata.files("plotly"), *metadata.files("narwhals")):
            if file.parts[0] != ".." and file.suffix not in (".pyc", ".js"):
                tar.add(file.locate(), str(file))
    data.files.write("plotly.tgz", archive.getvalue())
    assert data.run("mkdir lib && tar xf plotly.tgz -C lib", language="bash").exit_code == 0
    cell = data.eval(
        "import sys; sys.path.append('lib'); import plotly.graph_objects as go\n"
        "figure = go.Figure(go.Bar(x=['a'], y=[3])); figure.show(); figure"
    )
    assert cell.error is None, cell.error.traceback
    charts = [display["application/vnd.plotly.v1+json"]["data"] for display in cell.displays]
    assert (charts, cell.stdout) == ([[{"type": "bar", "x": ["a"], "y": [3]}]] * 2, "")


def test_chinese_japanese_and_korean_labels_are_drawn_under_any_theme(reach):
    code = """
import matplotlib.pyplot as plt, pandas, scipy.stats, seaborn
def drawn(text):
    figure = plt.figure(figsize=(2, 1)); figure.text(0, 0, text); figure.canvas.draw()
    figure.savefig('chart.pdf')
    return bytes(figure.canvas.buffer_rgba())
for theme in (lambda: None, seaborn.set_theme):
    theme()
    print(len({drawn(text) for text in ('销售', '売上', 'かな', '매출')}))
pandas.DataFrame({'a': [7]}).to_parquet('a.parquet'); print(pandas.read_parquet('a.parquet').a[0])
"""
    result = reach.run(code, profile="data")
    assert (result.stdout, result.stderr) == ("4\n4\n7\n", "")


def test_contexts_have_their_own_variables_and_a_restart_ends_even_a_busy_one(reach):
    with reach.workspace() as box, ThreadPoolExecutor() as pool:
        box.eval("x = 1")
        assert box.eval("x", context="other").error.type == "NameError"
        hang = "import os; x = 2; os.system('touch begun; sleep 3000')"
        busy = pool.submit(box.eval, hang, context="other")
        until(lambda: box.files.glob("begun"))
        assert box.eval("x", context="default").value == "1"
        box.restart("other")
        assert (busy.result().ended, busy.result().state_kept) == ("signaled", False)
        assert box.exec(["pgrep", "sleep"]).stdout == ""
        after = box.eval("x", context="other")
        assert (after.new_interpreter, after.error.type, after.stderr, box.eval("x").value) == (
            True,
            "NameError",
            "",
            "1",
        )
        again = reach.call("workspace.eval", "python", {"workspace": box.id, "code": "'x' in dir()", "restart": True})
        assert (again.result["value"], again.result["new_interpreter"]) == ("False", True)


def test_the_number_of_contexts_is_limited_and_a_restart_makes_room(reach):
    with reach.workspace() as box:
        for number in range(8):
            box.eval("1", context=f"c{number}")
        assert "8 contexts: c0, c1" in str(failure(box.eval, "1"))
        box.restart("c0")
        assert box.eval("1").value == "1"
