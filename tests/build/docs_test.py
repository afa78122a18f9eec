"""Every C++ sample in the README and the docs compiles."""
import re

from scratch import CXX, ROOT, ScratchTest

# What the samples take for granted.
PRELUDE = """
#include <iostream>
#include <numeric>
#include "threadpool.hh"
struct Scratch {};
extern ThreadPool<> pool, jobs, io;
extern threadpool::Options options;
extern std::vector<double> terms;
extern std::future<void> reply;
extern int count;
double term(std::size_t);
void process(int, Scratch&);
void search();
"""
DEFINITION = r"^\w[^\n;=(]*\([^\n]*\) \{\n"


class DocsTest(ScratchTest):
    def test_every_sample_compiles(self) -> None:
        for header in ["log.h", "strings.hh", "traceback.h"]:  # Xapiand's.
            self.write(header, "")
        pages = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
        samples = [sample for page in pages
                   for sample in re.findall(r"```cpp\n(.*?)```", page.read_text(), re.S)]
        self.assertGreater(len(samples), 15)
        directive = r"^ *#include.*\n"
        source = "".join(re.findall(directive, "".join(samples), re.M)) + PRELUDE
        for number, sample in enumerate(samples):
            code = re.sub(directive + r"|^ *#pragma once\n", "", sample, flags=re.M)
            is_whole = re.match(DEFINITION, code.lstrip())
            source += f"{'namespace' if is_whole else 'void'} sample{number}{'' if is_whole else '()'} {{\n{code}}}\n"
        self.write("samples.cc", source)
        self.call(CXX, "-std=c++20", f"-I{ROOT}", "-fsyntax-only", "samples.cc")
