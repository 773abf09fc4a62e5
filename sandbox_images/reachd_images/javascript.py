"""Lets a JavaScript script be CommonJS or an ES module, whichever its syntax is."""

import re

_MAY_BE_A_MODULE = re.compile(r"\b(?:import|export|await)\b")
# A script that compiles as CommonJS is left to Node.js. Any other is loaded as a module, whatever a package.json says,
# and keeps `require`, because scripts often mix it with a top-level `await`. Before 18.19 there is no `register`.
_LAUNCHER = """\
(() => {
  const Module = require("module"), path = require("path"), script = path.resolve(process.argv[1]);
  const scriptsRequire = Module.createRequire(script), url = require("url").pathToFileURL(script).href;
  const parameters = ["exports", "require", "module", "__filename", "__dirname"];
  let isModule = false, isSettled = false;
  try {
    require("vm").compileFunction(require("fs").readFileSync(script, "utf8").replace(/^\\uFEFF?#!/, "//"), parameters);
  } catch {
    isModule = Boolean(Module.register);
  }
  process.argv[1] = script;
  process.execArgv = [];
  delete process._eval;
  for (const name of parameters) delete globalThis[name];
  if (!isModule) return Module.runMain();

  const hook = `export const resolve = (specifier, context, next) => specifier === ${JSON.stringify(url)}
    ? { url: specifier, format: "module", shortCircuit: true } : next(specifier, context);`;
  Module.register(`data:text/javascript,${encodeURIComponent(hook)}`);
  Object.assign(globalThis, { require: scriptsRequire, __filename: script, __dirname: path.dirname(script) });
  process.once("beforeExit", () => { if (!isSettled) process.exitCode = process.exitCode || 13; });
  import(url).finally(() => { isSettled = true; });
})()"""


def node_options(source: str) -> list[str]:
    """Return the options of `node` that go before the name of this script."""
    return ["-e", _LAUNCHER, "--"] if _MAY_BE_A_MODULE.search(source) else []
