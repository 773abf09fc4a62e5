"""What a run gives back, through gRPC, on real Docker."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from reachd import Denied, RunResult, TaskFailed

MIB = 1024 * 1024


def bash(reach, code, **options):
    return reach.run(code, language="bash", **options)


def test_a_script_gets_all_its_inputs_and_returns_all_its_outputs(reach):
    code = """
import os, sys
print(sys.argv[1:], os.environ["NAME"], sys.stdin.buffer.read(), open("in/a.bin", "rb").read())
print("warning", file=sys.stderr)
open("out.bin", "wb").write(bytes(range(256)))
open("empty.bin", "wb")
sys.exit(3)
"""
    inputs = {"args": ["-x", "a b"], "env": {"NAME": "é"}, "stdin": b"\0\xff", "files": {"in/a.bin": b"\x80"}}
    result = reach.run(code, collect=["*.bin"], **inputs)
    assert result.stdout == "['-x', 'a b'] é b'\\x00\\xff' b'\\x80'\n"
    assert (result.stderr, result.exit_code, result.ended, result.truncated) == ("warning\n", 3, "exited", False)
    assert result.files == {"out.bin": bytes(range(256)), "empty.bin": b""}
    assert reach.task(result.task_id).state == "succeeded"


def test_usage_is_measured(reach):
    result = reach.run("import time\nx = b'x' * 100_000_000\nwhile time.process_time() < 0.3: pass")
    assert result.cpu_ms >= 290
    assert result.wall_ms >= 290
    assert 100_000_000 < result.peak_memory_bytes < 200_000_000
    assert reach.run("pass").peak_memory_bytes < 50_000_000


def test_javascript_runs_on_the_node_profile(reach):
    code = "require('fs').promises.readFile('/dev/stdin', 'utf8').then(text => console.log(text, process.argv[2]))"
    result = reach.run(code, language="javascript", profile="node", stdin="hello", args=["there"])
    assert (result.stdout, result.stderr, result.exit_code) == ("hello there\n", "", 0)


def test_the_whole_standard_library_imports(reach):
    code = """
import importlib, sys, warnings, zoneinfo
warnings.simplefilter("ignore")
zoneinfo.ZoneInfo("Asia/Tokyo")
for name in sorted(sys.stdlib_module_names - {"antigravity", "this", "msilib", "msvcrt", "nt", "winreg", "winsound"}):
    if not name.startswith("_"):
        importlib.import_module(name)
"""
    result = reach.run(code, timeout_s=60)
    assert (result.stderr, result.exit_code) == ("", 0)


def test_bytes_that_are_not_utf8_come_back_exactly(reach):
    result = bash(reach, r"printf '\377\376'")
    assert (result.stdout_bytes, result.stdout, result.exit_code) == (b"\xff\xfe", "\ufffd\ufffd", 0)


def test_a_child_that_holds_the_pipe_does_not_hold_the_result(reach):
    result = bash(reach, "sleep 3000 & echo hi", timeout_s=30)
    assert (result.stdout, result.ended) == ("hi\n", "exited")


def test_filling_both_pipes_while_input_waits_does_not_deadlock(reach):
    code = "import os; os.write(2, b'e' * 10**6); os.write(1, b'o' * 10**6); exit(len(input()) % 251)"
    result = reach.run(code, stdin=b"i" * 10**6)
    assert (result.stdout, result.stderr, result.exit_code) == ("o" * 10**6, "e" * 10**6, 10**6 % 251)
    assert not result.truncated


@pytest.mark.parametrize("printing", ["for line in lines: print(line)", "print('\\n'.join(lines))"])
def test_output_past_the_cap_keeps_head_and_tail_and_gives_the_true_size(reach, printing):
    whole = "".join(f"line {number:040}\n" for number in range(50_000))
    result = reach.run(f"lines = [f'line {{number:040}}' for number in range(50_000)]\n{printing}")
    assert (result.truncated, result.stdout_size_bytes, result.ended) == (True, len(whole), "exited")
    assert result.stdout == whole[: MIB // 2] + whole[-MIB // 2 :]


def test_output_of_exactly_the_cap_is_whole(reach):
    result = reach.run("print('x' * 4095)", profile="small")
    assert (len(result.stdout), result.truncated) == (4096, False)


def test_input_is_closed_when_there_is_none(reach):
    result = bash(reach, "cat")
    assert (result.stdout, result.exit_code, result.ended) == ("", 0, "exited")


def test_input_that_nobody_reads_is_dropped(reach):
    assert reach.run("print(1)", stdin=b"x" * 5 * MIB).stdout == "1\n"


def test_a_heredoc_and_an_argument_with_a_newline_run(reach):
    assert bash(reach, 'cat <<END\none\ntwo\nEND\necho "$1"', args=["a\nb"]).stdout == "one\ntwo\na\nb\n"


def test_a_pipeline_ends_quietly_when_its_reader_does(reach):
    result = bash(reach, "yes | head -n 1; cat <(echo two) > /dev/stdout; echo 'echo three' > s; chmod +x s; ./s")
    assert (result.stdout, result.stderr) == ("y\ntwo\nthree\n", "")


def test_multiprocessing_works(reach):
    assert reach.run("from multiprocessing import Pool\nprint(Pool(2).map(abs, [-1, -2]))").stdout == "[1, 2]\n"


def test_matplotlib_saves_a_plot_without_complaint(reach):
    code = "import matplotlib.pyplot as plt\nplt.plot([1, 2]); plt.savefig('plot.png')"
    for _ in range(2):
        result = reach.run(code, profile="data", collect=["*.png"])
        assert (result.files["plot.png"][:4], result.stderr) == (b"\x89PNG", "")


def test_threads_with_asyncio_are_never_killed(reach):
    code = """
import asyncio
async def main():
    child = await asyncio.create_subprocess_exec("true")
    print(sum(await asyncio.gather(child.wait(), *(asyncio.to_thread(abs, -n) for n in range(10)))))
asyncio.run(main())
"""
    assert {(result.stdout, result.stderr) for result in (reach.run(code) for _ in range(40))} == {("45\n", "")}


def test_names_that_are_not_ascii_round_trip(reach):
    files = {"日本語/データ.txt": b"a", "🙂.txt": b"b", "odd [1] $(name).txt": b"c"}
    assert reach.run("pass", files=files, collect=["**"]).files == files


def test_large_files_round_trip(reach):
    files = {"big.bin": bytes(range(256)) * 80_000}
    assert reach.run("pass", files=files, collect=["*"]).files == files


@pytest.mark.parametrize(
    ("pattern", "names"),
    [
        ("*.txt", {"a.txt"}),
        ("**/*.txt", {"a.txt", "d/b.txt", "d/e/c.txt"}),
        ("d/**", {"d/b.txt", "d/e/c.txt", "d/e/f.csv"}),
        ("d/*/?.csv", {"d/e/f.csv"}),
        ("missing", set()),
    ],
)
def test_collect_matches_by_segment(reach, pattern, names):
    files = dict.fromkeys(["a.txt", "d/b.txt", "d/e/c.txt", "d/e/f.csv"], b"")
    result = reach.run("pass", files=files, collect=[pattern])
    assert (set(result.files), result.files_truncated) == (names, False)


def test_collect_follows_no_link_and_opens_no_pipe(reach):
    code = r"ln -s /etc/passwd link; ln -s /etc folder; mkfifo pipe; touch $'\377'; echo ok > locked; chmod 0 locked"
    result = bash(reach, code, collect=["**", "folder/passwd"])
    assert (result.files, result.files_truncated) == ({"locked": b"ok\n"}, True)


def test_a_link_left_by_one_run_cannot_divert_the_next_runs_files(reach):
    bash(reach, "ln -s /tmp out; ln -s /tmp/diverted a.txt")
    result = bash(reach, "ls -A /tmp; find . -type l; cat out/b a.txt", files={"out/b": b"b", "a.txt": b"a"})
    assert result.stdout == "ba"


def test_collect_stops_at_its_limits_and_says_so(reach):
    result = bash(reach, "truncate -s 1T sparse; echo > tiny", profile="small", collect=["*"])
    assert (result.files, result.files_truncated) == ({"tiny": b"\n"}, True)
    result = reach.run("for n in range(1100): open(f'{n}.x', 'w')", collect=["*"])
    assert (len(result.files), result.files_truncated) == (1000, True)


def test_a_deep_tree_gives_a_bounded_result_and_a_clean_next_run(reach):
    code = "import os\nfor _ in range(1500): os.mkdir('d'); open('f', 'w').close(); os.chdir('d')"
    result = reach.run(code, collect=["**"])
    assert (result.exit_code, len(result.files), result.files_truncated) == (0, 33, True)
    assert bash(reach, "ls -A").stdout == "main.sh\n"


def test_output_streams_before_the_end_and_a_cancel_keeps_it(reach):
    task = reach.run("import time; print('begun'); time.sleep(3000)", timeout_s=60, wait=False)
    pieces, begun = [], threading.Event()
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(reach.wait, task.id, on_output=lambda output: (pieces.append(output), begun.set()))
        assert begun.wait(30)
        assert reach.cancel(task.id).state == "cancelled"
        result = RunResult.from_task(waiting.result())
    assert (result.stdout, result.ended) == ("begun\n", "cancelled")
    assert b"".join(piece.data for piece in pieces) == b"begun\n"
    assert reach.run("print(1)").stdout == "1\n"


def test_streamed_output_adds_up_to_the_result(reach):
    streams = {"stdout": b"", "stderr": b""}

    def gather(output):
        streams[output.stream] += output.data

    code = "import sys\nfor n in range(200_000): print(n, 'é', file=(sys.stdout, sys.stderr)[n % 50 == 0])"
    result = reach.run(code, on_output=gather)
    assert result.truncated
    assert streams == {"stdout": result.stdout_bytes, "stderr": result.stderr_bytes}


def test_another_connection_can_reattach_to_a_long_job(site):
    with site.client() as first:
        task = first.run("import time; print('begun'); time.sleep(3000)", timeout_s=60, wait=False)
    with site.client() as second:
        seen = []

        def stop_once_seen(output):
            seen.append((output.data, second.task(task.id).state))
            second.cancel(task.id)

        assert second.wait(task.id, on_output=stop_once_seen).state == "cancelled"
    assert seen[0] == (b"begun\n"[: len(seen[0][0])], "running")


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"profile": "pyton"}, "Did you mean python?"),
        ({"language": "javascript"}, "language is 'javascript'"),
        ({"timeout_s": "5"}, "timeout_s is '5'"),
        ({"timeout_s": 0}, "timeout_s is 0"),
        ({"timeout_s": float("nan")}, "NaN"),
        ({"args": ["a\0b"]}, "NUL character at 'args.0'"),
        ({"args": "abc"}, "args is 'abc'"),
        ({"args": ["x" * 200_000]}, "pass large input as a file"),
        ({"env": {"A=B": "c"}}, "not a variable's name"),
        ({"files": {"/etc/x": b""}}, "is absolute"),
        ({"files": {"a/../../x": b""}}, "climbs"),
        ({"files": {"a//b": b""}}, "empty"),
        ({"files": {"x" * 256: b""}}, "longer than"),
        ({"files": {"a": b"", "a/b": b""}}, "both a file and a folder"),
        ({"files": {"main.py": b""}}, "under which the code is saved"),
        ({"files": {"a": {"base64": "!"}}}, "not valid base64"),
        ({"files": {"a": b"x" * 25 * MIB}, "profile": "small"}, "do not fit"),
        ({"files": {"a": b"x" * 33 * MIB}}, "the limit is 33554432"),
        ({"files": {f"{n}/" + "d/" * 20 + "f": b"" for n in range(1000)}}, "files and folders"),
        ({"collect": ["../*"]}, "climbs"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_refused_with_its_cause_and_the_next_request_works(reach, options, complaint):
    with pytest.raises(Denied) as refusal:
        reach.run("print(1)", **options)
    assert complaint in refusal.value.message
    assert reach.run("print(1)").stdout == "1\n"


def test_a_missing_image_fails_with_the_remedy(reach):
    with pytest.raises(TaskFailed, match="reachd-test-no-such-image") as failure:
        reach.run("print(1)", profile="no-image")
    assert failure.value.code == "image_missing"
    assert reach.run("print(1)").stdout == "1\n"


@pytest.mark.parametrize("pattern", ["out", "o*"])
def test_collecting_a_folder_returns_its_files(reach, pattern):
    result = reach.run("mkdir -p out/deep; echo 1 | tee out/a out/deep/b x", language="bash", collect=[pattern])
    assert (result.files, result.files_truncated) == ({"out/a": b"1\n", "out/deep/b": b"1\n"}, False)
