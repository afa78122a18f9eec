"""Finds the mutants of the library's source, and writes each into it behind a switch."""
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Iterator, NamedTuple

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
SOURCES = ["*.h", "*.hh", "threadpool/**/*.hh", "threadpool/**/*.ipp"]
ON = "::mutation::is(@)"

# Calls that tell another thread of a change, or look for one that is due.
NOTIFIES = (r"notify\w*|unpark\w*|wake_\w+|on_maybe_idle|on_room|on_tasks_gone|review"
            r"|admit_waiters|retire_unwanted|retry|look_again|broadcast|on_queued|tell"
            r"|on_new_edge|after_helping|ensure_dropping")
FENCES = ["full_fence", "fence_after_update"]


class Edit(NamedTuple):
    start: int
    end: int
    before: str  # The text between start and end stays, unless `keeps` is false.
    after: str
    keeps: bool = True


@dataclass
class Mutant:
    kind: str
    what: str
    edits: list[Edit]
    file: str = ""
    line: int = 0
    name: str = ""  # Unique in its file, and free of line numbers.
    number: int = 0
    last_line: int = 0  # For a lock, where its scope ends.

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.name}"


def closing(code: str, opening: int) -> int:
    depth = 0
    for bracket in re.compile(r"[][(){}]").finditer(code, opening):
        depth += 1 if bracket[0] in "([{" else -1
        if depth == 0:
            return bracket.start()
    raise ValueError("unbalanced brackets")


def blank(code: str, start: int, end: int) -> str:
    return code[:start] + re.sub(r".", " ", code[start:end]) + code[end:]


def only_code(text: str) -> str:
    """The same length, with comments, strings, directives, constants and assertions blanked."""
    code = re.sub(r'//.*|(?s:/\*.*?\*/)|"(?:\\.|[^"\\\n])*"|\'(?:\\.|[^\'\\\n])\'|^#(?:.*\\\n)*.*',
                  lambda found: re.sub(".", " ", found[0]), text, flags=re.M)
    for found in re.finditer(r"constexpr [\w:]+ \w+(?: =|\{)[^;]*;", code):
        code = blank(code, *found.span())
    for found in re.finditer(r"assert\(", code):
        code = blank(code, found.end(), closing(code, found.end() - 1))
    return code


def outside_brackets(code: str, start: int, end: int, wanted: str) -> list[int]:
    places = []
    while start < end:
        if code[start] in "([{":
            start = closing(code, start)
        elif code[start] == wanted:
            places.append(start)
        start += 1
    return places


def squeezed(text: str) -> str:
    return " ".join(text.split())


def orders(code: str) -> Iterator[Mutant]:
    for call in re.finditer(r"(\w*)\)?(?:\.|->)(load|store|exchange|fetch_\w+|compare_exchange\w+)\(", code):
        found = re.compile(r"std::memory_order_(?!relaxed)\w+").finditer(
            code, call.end(), closing(code, call.end() - 1))
        edits = [Edit(*order.span(), f"({ON} ? std::memory_order_relaxed : ", ")") for order in found]
        if edits:
            yield Mutant("order", f"relax {call[1]}.{call[2]}", edits)


def dropped_calls(code: str) -> Iterator[Mutant]:
    statement = (r"(?:[;{})]|else)\s+((?:\w|\(\w*\)|\[\w+\]|<\w+\*>|\.|->)*"
                 rf"\b({'|'.join(FENCES)}|{NOTIFIES}))\(")
    for call in re.finditer(rf"(?={statement})", code):
        end = closing(code, call.end(1)) + 1
        if code[end] == ";":
            yield Mutant("fence" if call[2] in FENCES else "notify", f"drop {call[1]}",
                         [Edit(call.start(1), end, f"{ON} ? void() : void(", ")")])


def locks(code: str) -> Iterator[Mutant]:
    for lock in re.finditer(r"(?<=  )const (\w*Lock|StateGuard|std::lock_guard) (\w+)\(([^,;]*)\);", code):
        guard = "std::lock_guard<std::mutex>" if "std" in lock[1] else lock[1]
        text = f"std::optional<{guard}> {lock[2]}; if (!{ON}) {lock[2]}.emplace({lock[3]});"
        yield Mutant("lock", f"unlock {lock[3]}", [Edit(*lock.span(), text, "", keeps=False)])


def negated(code: str, start: int, end: int) -> Mutant:
    what = f"negate {squeezed(code[start:end])}"
    if declared := re.compile(r"\s*(?:const )?[\w:<>]+\*? (?:const )?\w+ = ").match(code, start, end):
        empty = "std::nullopt" if "optional" in declared[0] else "nullptr"
        return Mutant("condition", what, [Edit(declared.end(), end, f"{ON} ? {empty} : (", ")")])
    return Mutant("condition", what, [Edit(start, end, f" {ON} != static_cast<bool>(", ")")])


def conditions(code: str) -> Iterator[Mutant]:
    for found in re.finditer(r"\b(if|while|for) \(", code):
        end = closing(code, found.end() - 1)
        bounds = [found.end() - 1, *outside_brackets(code, found.end(), end, ";"), end]
        if found[1] == "for":
            bounds = bounds[1:-1]
        if len(bounds) >= 2 and code[bounds[-2] + 1:bounds[-1]].strip():
            yield negated(code, bounds[-2] + 1, bounds[-1])
    for question in re.finditer(r"\?", code):
        start, depth = question.start(), 0
        while depth != 0 or not re.search(r"([([{},;]|\s[-+|]?=\s|\s: |\? |return |\) (?=\w)).\Z",
                                          code[max(start - 8, 0):start + 1], re.S):
            start -= 1
            depth += (code[start] in ")]") - (code[start] in "([")
        yield negated(code, start, question.start())


def sections(path: Path) -> dict[str, str]:
    parts = [part.split("\n", 1) for part in path.read_text().split("\n== ")[1:]]
    if len(dict(parts)) != len(parts):
        raise SystemExit(f"{path.name} has two sections for one file")
    return dict(parts)


def picked(code: str, file: str) -> Iterator[Mutant]:
    entries = sections(HERE / "picked.txt").get(file, "")
    for title, old, new in re.findall(r"^(.+)\n- (.+)(?:\n\+ (.+))?", entries, re.M):
        *context, target = (r"\s+".join(map(re.escape, part.split())) for part in old.split("..."))
        found = list(re.finditer(".*?".join([*context, f"({target})"]), code, re.S))
        if len(found) != 1:
            raise SystemExit(f"{file}: {len(found)} places match the mutation of {title}")
        around = ((f"{{ if ({ON}) {{ {new} }} else {{ ", " } }") if old.endswith((";", "}"))
                  else (f"({ON} ? ({new}) : (", "))"))
        yield Mutant("picked", f"without {title}", [Edit(*found[0].span(1), *around)])


def functions(code: str) -> Iterator[tuple[int, str]]:
    """Where each outermost function ends, and its name."""
    place = 0
    header = re.compile(r"(?<![\w~])(?!alignas|tuned|sizeof|alignof|decltype)"
                        r"(operator\(\)|~?[A-Za-z]*[a-z]\w*)\((?:= \{\}|[^;{])*\{")
    while found := header.search(code, place):
        place = closing(code, found.end() - 1)
        yield place, found[1]


def find_mutants() -> list[Mutant]:
    """Numbered from 1. The system's calls, and what the model replaces, are left alone."""
    if missing := [file for file in sections(HERE / "picked.txt") if not (ROOT / file).exists()]:
        raise SystemExit(f"picked.txt names files that are gone: {missing}")
    mutants: list[Mutant] = []
    for path in sorted(path for pattern in SOURCES for path in ROOT.glob(pattern)):
        file = str(path.relative_to(ROOT))
        if file.startswith(("threadpool/os/", "threadpool/sync/primitives.hh")):
            continue
        code = only_code(path.read_text())
        ends = list(functions(code))
        seen: Counter[str] = Counter()
        found = [*picked(code, file), *orders(code), *dropped_calls(code), *locks(code), *conditions(code)]
        for mutant in sorted(found, key=lambda one: one.edits[0].start):
            start = mutant.edits[0].start
            name = next((name for end, name in ends if end > start), "") + ": " + mutant.what
            seen[name] += 1
            mutant.name = name if seen[name] == 1 else f"{name} #{seen[name]}"
            mutant.file, mutant.line = file, code.count("\n", 0, start) + 1
            if mutant.kind == "lock":
                mutant.last_line = code.count("\n", 0, closing("{" + code[start:], 0) + start) + 1
            mutant.number = len(mutants) + 1
            mutants.append(mutant)
    return mutants


def with_switches(text: str, mutants: list[Mutant]) -> str:
    """Edits nest: the longer opens first and closes last."""
    changes = []
    for mutant in mutants:
        for start, end, before, after, keeps in mutant.edits:
            before = before.replace("@", str(mutant.number))
            changes.append((start, 1, -end, mutant.number, before, start if keeps else end))
            changes.append((end, 0, -start, -mutant.number, after, end))
    for start, *_, inserted, end in sorted(changes, reverse=True):
        text = text[:start] + inserted + text[end:]
    return text
