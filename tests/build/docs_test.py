"""Every C++ sample in the README and the docs compiles, and each whole program runs."""
import os
import re

from scratch import CXX, ROOT, ScratchTest

# What the samples take for granted.
PRELUDE = """
#include <iostream>
#include <numeric>
#include "threadpool.hh"
struct Scratch {};
ThreadPool<> pool("P", 0), jobs("J", 0), io("I", 0);
threadpool::Options options;
std::vector<double> terms;
std::future<void> reply;
int count;
double term(std::size_t) { return 0; }
void process(int, Scratch&) {}
void search() {}
"""
DEFINITION = r"^\w[^\n;=(]*\([^\n]*\) \{\n"


class DocsTest(ScratchTest):
    def test_every_sample_compiles_and_each_program_runs(self) -> None:
        for header in ["log.h", "strings.hh", "traceback.h"]:  # Xapiand's.
            self.write(header, "")
        pages = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
        samples = [sample for page in pages
                   for sample in re.findall(r"```cpp\n(.*?)```", page.read_text(), re.S)]
        self.assertGreater(len(samples), 15)
        directive = r"^ *#include.*\n"
        source = "".join(re.findall(directive, "".join(samples), re.M)) + PRELUDE
        for number, sample in enumerate(samples):
            code = re.sub(directive + r"|^ *#pragma once\n", "", sample, flags=re.M)
            is_whole = re.match(DEFINITION, code.lstrip()) or "int main()" in code
            source += f"{'namespace' if is_whole else 'void'} sample{number}{'' if is_whole else '()'} {{\n{code}}}\n"
        programs = [number for number, sample in enumerate(samples) if "int main()" in sample]
        source += "int main() { return " + " || ".join(f"sample{number}::main()" for number in programs) + "; }"
        self.write("samples.cc", source)
        self.call(CXX, "-std=c++20", f"-I{ROOT}", "samples.cc", os.environ["LIBRARY"], "-pthread")
        output = self.call("./a.out")
        for line in ["503 Service Unavailable", "1000 answers", "answered\n0 tasks were lost",
                     "waiting for its turn in a strand or a limit"]:
            self.assertIn(line, output)

    def test_every_link_leads_somewhere(self) -> None:
        for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]:
            prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.S)
            for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
                with self.subTest(f"{page.name}: {target}#{anchor}"):
                    path = page.parent / target if target else page
                    self.assertTrue(path.exists())
                    text = path.read_text() if anchor else ""
                    titles = re.findall(r"^#+ (.*)", text, re.M)
                    anchors = [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
                    self.assertIn(anchor, ["", *anchors])
