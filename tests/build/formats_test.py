"""What the library writes for other programs, as real parsers read it."""
import json
import os
import re
import shutil
from xml.etree import ElementTree

from scratch import HERE, ScratchTest

ODD_NAMES = os.environ["ODD_NAMES"]
LABELS = {'say "hi"', "C:\\pools\\", "two\nlines", "café", "not UTF-8 \ufffd",
          "</svg><script>&amp;]]>", "nul \0 escape \x1b", "no character \uffff", "(no label)"}


class FormatsTest(ScratchTest):
    def test_the_trace_has_each_label_and_an_arrow_from_each_submitter(self) -> None:
        events = json.loads(self.call(ODD_NAMES, "json"))["traceEvents"]

        def by_id(phase: str) -> dict[int, dict]:
            return {(e if "id" in e else e["args"])["id"]: e for e in events if e["ph"] == phase}

        tasks, starts, ends = by_id("X"), by_id("s"), by_id("f")
        self.assertEqual({task["name"] for task in tasks.values()}, LABELS)
        self.assertEqual(len(tasks), 2 * len(LABELS))
        tracks = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
        for number, task in tasks.items():
            self.assertEqual((tracks[ends[number]["tid"]], ends[number]["ts"]), ("worker 0", task["ts"]))
            if parent := tasks.get(task["args"]["parent"]):
                self.assertEqual(starts[number]["tid"], parent["tid"])
                self.assertTrue(0 <= starts[number]["ts"] - parent["ts"] <= parent["dur"])
                self.assertGreaterEqual(task["dur"], 1000)
            else:
                self.assertEqual(tracks[starts[number]["tid"]], "thread 0")
        depths = [e["args"]["queued"] for e in events if e["ph"] == "C"]
        self.assertEqual((depths[0], depths[-1]), (1, 0))

    def test_by_perfettos_rule_each_arrow_starts_from_the_task_that_submitted(self) -> None:
        """Perfetto reads events in order of time. Its FlowTracker binds an arrow to the top of the
        track's stack, and its SliceTracker pops that stack only when another slice begins."""
        events = json.loads(self.call(ODD_NAMES, "nested"))["traceEvents"]
        last_begun, starts, parents = {}, {}, {}
        for event in sorted((e for e in events if e["ph"] in "Xisf"), key=lambda e: e["ts"]):
            if event["ph"] == "X":
                last_begun[event["tid"]] = event["args"]["id"]
                parents[event["args"]["id"]] = event["args"]["parent"]
            elif event["ph"] == "i":
                last_begun[event["tid"]] = 0
            elif event["ph"] == "s":
                starts[event["id"]] = last_begun[event["tid"]]
            else:
                self.assertEqual(last_begun[event["tid"]], event["id"])
                self.assertIn(event["id"], starts)
        self.assertEqual(len(parents), 25)
        self.assertEqual(starts, parents)

    def test_the_picture_has_labels_only_as_text(self) -> None:
        root = ElementTree.fromstring(self.call(ODD_NAMES, "svg"))
        self.assertEqual({node.tag.split("}")[1] for node in root.iter()},
                         {"svg", "rect", "text", "title"})
        shown = {node.text.rsplit(", ", 1)[0] for node in root.findall(".//{*}title")}
        written = {re.sub("[\0\x1b\uffff]", "\ufffd", label) for label in LABELS}
        self.assertEqual(shown - {"(the rest)"}, written)

    def test_graphviz_shows_each_name_as_it_is(self) -> None:
        picture = self.call("dot", "-Tsvg", input=self.call(ODD_NAMES, "dot"))
        nodes = ElementTree.fromstring(picture).findall(".//{*}g[@class='node']")
        shown = {"\n".join(line.text for line in node.findall("{*}text")) for node in nodes}
        written = {re.sub("[\0\x1b\uffff]", "\ufffd", label) for label in LABELS - {"(no label)"}}
        self.assertEqual(shown, written | {"", "\\N \\l"})

    def test_promtool_accepts_the_text(self) -> None:
        if not shutil.which("promtool"):
            self.skipTest("promtool is not installed")
        for what, series in [("pools", "threadpool_completed_total{"),
                             ("labels", "threadpool_task_completed_total{")]:
            text = self.call(ODD_NAMES, what)
            self.assertEqual(text.count(series), len(LABELS))
            self.call("promtool", "check", "metrics", input=text)

    def test_stacks_print_as_names_and_as_places_for_addr2line(self) -> None:
        _, own, parents = self.call(ODD_NAMES, "stack").split("submitted from:\n")
        named = re.search(r"exported_submitter\(ThreadPool.* \((.*)\+(0x\w+)\)", own)
        source = (HERE / "odd_names.cc").read_text().splitlines()
        line = re.search(r"odd_names.cc:(\d+)", self.call("addr2line", "-e", *named.groups()))[1]
        self.assertIn("enqueue(print_current_task)", source[int(line) - 1])
        self.assertRegex(own, rf"\n    {re.escape(ODD_NAMES)}\+0x\w+\n")
        self.assertIn("\n    main (", parents)
