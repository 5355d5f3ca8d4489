#!/usr/bin/env python3
"""Every Python and C snippet of README.md and docs/*.md runs, with warnings turned into errors.

The snippets of one page run in order, in one empty folder and one namespace. What they take for
granted comes from the folder docs/ beside this file:

common.py  runs before every page. It imports stloader and writes the usual data files.
PAGE.py    runs next, if there is one. It may set REPLACEMENTS, a dict of texts to replace in the
           snippets, such as sizes that a test cannot afford.
PAGE.c.in  wraps each C snippet that has no main(), by including "snippet.c".

Arguments name the pages to run, such as `guide`. The default is all of them.
"""

import json
import re
import shutil
import sys

from lib import support, tap

CONTEXT = tap.ROOT / "t" / "docs"
SNIPPET = re.compile(r"^( *)```(python|py|c)\n(.*?)^\1```", re.MULTILINE | re.DOTALL)

RUNNER = """
    import json, pathlib, sys, textwrap
    page, snippets, *preludes = sys.argv[1:]
    namespace = {"__name__": "__main__"}
    try:
        for prelude in preludes:
            source = pathlib.Path(prelude).read_text()
            exec(compile(source, prelude, "exec"), namespace)
        for line, source in json.loads(snippets):
            for old, new in namespace.get("REPLACEMENTS", {}).items():
                source = source.replace(old, new)
            exec(compile("\\n" * line + textwrap.dedent(source), page, "exec"), namespace)
    except ImportError as error:
        if not error.name or error.name.startswith("stloader") or error.name in sys.modules:
            raise
        pathlib.Path("missing-package").write_text(error.name.split(".")[0])
"""


def snippets_of(page, *languages):
    """Each snippet, after the number of lines that precede it."""
    text = page.read_text()
    return [
        (text.count("\n", 0, match.start(3)), match[3])
        for match in SNIPPET.finditer(text)
        if match[2] in languages
    ]


def run_python(page, snippets, folder):
    folder.mkdir()
    preludes = [CONTEXT / "common.py", *CONTEXT.glob(f"{page.stem}.py")]
    environment = {
        "PYTHONWARNINGS": "error",
        "OMP_NUM_THREADS": "1",
        "HF_HUB_OFFLINE": "1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    support.run_python(RUNNER, page, json.dumps(snippets), *preludes, cwd=folder, **environment)
    if (missing := folder / "missing-package").exists():
        raise tap.Missing(missing.read_text(), f"{missing.read_text()} is not installed")


def run_c(page, line, source):
    if not (compiler := shutil.which("cc")):
        raise tap.Missing("cc", "there is no C compiler")
    folder = tap.path(f"{page.stem}-{line}")
    source = f'#line {line + 1} "{page.name}"\n{source}'
    writer = f"import pathlib; pathlib.Path('snippet.c').write_text({source!r})"
    run_python(page, [(0, writer)], folder)  # for the page's data files and its replacements
    main = folder / "snippet.c" if "int main(" in source else CONTEXT / f"{page.stem}.c.in"
    libraries = tap.BUILD / ".libs"
    flags = ["-xc", "-Wall", "-Werror", "-I", tap.ROOT / "include", "-I", folder, "-L", libraries]
    support.run([compiler, *flags, main, "-lstloader", f"-Wl,-rpath,{libraries}"], cwd=folder)
    tap.equal(support.run([folder / "a.out"], cwd=folder).stderr, "")


for _page in tap.ROOT / "README.md", *sorted((tap.ROOT / "docs").rglob("*.md")):
    if sys.argv[1:] and _page.stem not in sys.argv[1:]:
        continue
    if _snippets := snippets_of(_page, "python", "py"):
        _name = f"the {len(_snippets)} Python snippet(s) of {_page.name}"
        tap.run(_name, run_python, _page, _snippets, tap.path(_page.stem))
    for _line, _source in snippets_of(_page, "c"):
        tap.run(f"the C snippet at {_page.name}:{_line}", run_c, _page, _line, _source)

tap.done()
