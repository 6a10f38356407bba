"""Runs the snippets of the manual. As a script, it runs those of one page and one framework in the current folder."""

import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
# A page's fragments of C follow each other in main.
C_PROGRAM = """#include <atrous.h>
#include <stdio.h>
#include <stdlib.h>
static float images[1 << 21], filter[1 << 21], output[1 << 21], dx[1 << 21], dw[1 << 21];
static atr_error error;
int main(void) {
    %s
    return error.status && fputs(error.message, stderr);
}"""


class Snippet(NamedTuple):
    language: str
    file: str
    text: str
    framework: str | None


def snippets(page):
    framework = None
    for language, file, text in re.findall(
        r'^(?:## |\*\*In C|```(\w+)(?: title="(.*?)")?\n(.*?)^```)', page.read_text(), re.M | re.S
    ):
        named = re.search("(torch)|jax|keras", text, re.I)
        framework = ("torch" if named[1] else "jax") if named else framework if language else None
        if language not in ("", "text"):
            yield Snippet(language, file, text, framework)


def pages_for(framework):
    return [str(page.relative_to(ROOT)) for page in PAGES if any(s.framework == framework for s in snippets(page))]


def run(page, framework):
    namespace, fragments = {}, ""
    for language, file, text, _ in (snippet for snippet in snippets(page) if snippet.framework == framework):
        if file:
            Path(file).parent.mkdir(exist_ok=True)
            Path(file).write_text(text)
        elif language == "c":
            fragments += text
        elif language == "python":
            exec(compile(text, page.name, "exec"), namespace)
        else:
            command = {"sh": ["bash", "-eo", "pipefail", "-c", text], "hlo": ["atrous", "dump", "-"]}[language]
            subprocess.run(command, input=text, text=True, check=True)
    if fragments:
        Path("fragments.c").write_text(C_PROGRAM % fragments)
        # The program ends by reading `error`, which a snippet may declare anew and only a failure fills.
        build = "cc -Werror -ftrivial-auto-var-init=zero fragments.c $(atrous-config --cflags --libs)"
        subprocess.run(f"{build} && ./a.out", shell=True, check=True)


if __name__ == "__main__":
    run(ROOT / sys.argv[1], sys.argv[2] if len(sys.argv) > 2 else None)
