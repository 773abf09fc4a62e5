"""Lets a JavaScript script be CommonJS or an ES module, whichever its syntax is."""

import re

_MAY_BE_A_MODULE = re.compile(r"\b(?:import|export|await)\b")
# A script that compiles as CommonJS is left to Node.js. Any other is loaded as a module, whatever a package.json says.
# Scripts often mix `require` with a top-level `await`, so CommonJS's names are declared on the module's first line,
# where no library sees them. `-e` adds global variables, the last of them after this has returned, and all are removed.
# Before Node.js 18.19 there is no `register`.
_LAUNCHER = r"""process.nextTick(() => {
  const load = require, Module = load("module"), path = load("path"), script = path.resolve(process.argv[1]);
  const source = load("fs").readFileSync(script, "utf8").replace(/^\uFEFF?#!/, "//");
  const names = ["exports", "require", "module", "__filename", "__dirname"];
  let isModule = /^await\s*[(\[]/m.test(source), isSettled = false;
  try {
    load("vm").compileFunction(source, names);
  } catch {
    isModule = true;
  }
  process.argv[1] = script;
  process.execArgv = [];
  delete process._eval;
  const added = Module.builtinModules.filter((name) => !/^(crypto|process|console)$/.test(name));
  for (const name of [...names, ...added]) delete globalThis[name];
  if (!(isModule && Module.register)) return Module.runMain();

  const main = { exports: {} }, url = load("url").pathToFileURL(script).href;
  globalThis[Symbol.for("main")] = {
    require: Object.assign(Module.createRequire(script), { main }),
    module: main, exports: main.exports, __filename: script, __dirname: path.dirname(script),
  };
  const isDeclared = (name) =>
    RegExp(`\\b(const|let|var|function|import|as)\\s+${name}\\b|,\\s*${name}\\s*=[^=]`).test(source);
  const preamble = `const {${names.filter((name) => !isDeclared(name))}} = globalThis[Symbol.for("main")]; `;
  const hooks = `const url = ${JSON.stringify(url)}, found = { url, format: "module", shortCircuit: true };
    export const resolve = (name, context, next) => name === url ? found : next(name, context);
    export const load = (name, context, next) =>
      name === url ? { ...found, source: ${JSON.stringify(preamble + source)} } : next(name, context);`;
  Module.register(`data:text/javascript,${encodeURIComponent(hooks)}`);
  process.once("beforeExit", () => { if (!isSettled) process.exitCode = process.exitCode || 13; });
  import(url).catch((error) => process.nextTick(() => { throw error; })).finally(() => { isSettled = true; });
})"""


def node_options(source: str) -> list[str]:
    """Return the options of `node` that go before the name of this script."""
    return ["-e", _LAUNCHER, "--"] if _MAY_BE_A_MODULE.search(source) else []
