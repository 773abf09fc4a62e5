"""JavaScript's two kinds of module, and the locales of the built-in images."""

import pytest

MODULE = (
    "import fs from 'node:fs'; import {x} from './lib.mjs'; console.log(await x, require('os').EOL.length, fs.F_OK)"
)
LIBRARY = "export const x = Promise.resolve(7)"
COMMON_JS = """\
const text = `
import fs from 'fs'`; sloppy = 1
Promise.resolve().then(() => console.log('promise')); process.nextTick(() => console.log('tick'))
async function main() { await 1 }
console.log(require.main === module, this === exports, process.argv.slice(1), process.execArgv)
return
"""


def javascript(reach, code, **options):
    result = reach.run(code, profile="node", language="javascript", **options)
    return result.stdout, result.stderr, result.exit_code


def test_a_module_may_import_await_and_require_whatever_package_json_says(reach):
    assert javascript(reach, MODULE, files={"lib.mjs": LIBRARY}) == ("7 1 0\n", "", 0)
    with reach.workspace("node") as box:
        box.files.write("lib.mjs", LIBRARY)
        box.files.write("package.json", '{"type": "commonjs"}')
        result = box.run(MODULE, language="javascript")
        assert (result.stdout, result.stderr) == ("7 1 0\n", "")


def test_common_js_that_mentions_import_and_await_runs_as_it_always_has(reach):
    printed = "true true [ '/sandbox/main.js', '--flag' ] []\ntick\npromise\n"
    assert javascript(reach, COMMON_JS, args=["--flag"]) == (printed, "", 0)


@pytest.mark.parametrize(
    ("code", "printed", "exit_code"),
    [
        ("await 1\nthrow new Error('mine')", "main.js:2", 1),
        ("await 1\nlet = = 1", "SyntaxError", 1),
        ("await new Promise(() => {})", "", 13),
        ("await 1; process.exit()", "", 0),
        ("process.on('unhandledRejection', () => {}); await 1; throw new Error('mine')", "mine", 1),
    ],
)
def test_a_module_that_fails_says_so(reach, code, printed, exit_code):
    _, stderr, found = javascript(reach, code)
    assert (printed in stderr, found) == (True, exit_code)


@pytest.mark.parametrize(
    "code",
    [
        "async function main() { console.log('ran') }\nif (require.main === module) { await main() }",
        "await (async () => console.log('ran'))()",
        "import {folder} from './lib/a.mjs'; console.log(folder === 'undefined' && __dirname === '/sandbox' && 'ran')",
        "import {createRequire} from 'module'; const require = createRequire(import.meta.url); console.log('ran')",
        "async function f() { await 1 }; globalThis.events ||= ['ran']; console.log(events[0])",
        "#!/usr/bin/env node\nawait 1; console.log(crypto.randomUUID() && 'ran')",
    ],
)
def test_the_launcher_gives_its_names_to_the_script_alone(reach, code):
    assert javascript(reach, code, files={"lib/a.mjs": "export const folder = typeof __dirname"}) == ("ran\n", "", 0)


def test_common_locales_exist(reach):
    code = "import locale; locale.setlocale(locale.LC_ALL, 'de_DE.UTF-8'); print(f'{1234.5:n}')"
    assert reach.run(code).stdout == "1.234,5\n"
    result = reach.run("date -d 2026-01-05 +%A", language="bash", env={"LC_ALL": "ja_JP.UTF-8"})
    assert (result.stdout, result.stderr) == ("月曜日\n", "")
