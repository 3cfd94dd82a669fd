"""What shell code shows about bytes that are not UTF-8: who would corrupt them, who creates them.

tests/engines/test_bytes.py compares each command that is trusted here with the GNU one.
"""

import re
from collections.abc import Iterator, Sequence

import bashkit

# These never see the content of a file or a pipe.
_NO_DATA = re.compile(
    r":|\[\[?|basename|break|cd|chmod|continue|cp|date|declare|dirname|du|echo|exit|export|false|"
    "find|ln|local|ls|mkdir|mktemp|mv|printf|pwd|readlink|realpath|return|rm|rmdir|seq|set|shift|"
    "sleep|stat|test|touch|true|unset|wait|which"
)
_SUMMARIES = "cksum|cmp|md5sum|od|sha1sum|sha256sum|sha512sum|wc"
_FILTERS = "base32|base64|bunzip2|bzcat|bzip2|cat|dd|grep|gunzip|gzip|head|iconv|split|tail|tar|tr"
BYTE_SAFE = frozenset(f"{_SUMMARIES}|{_FILTERS}".split("|"))
_UNSAFE_FORMS = re.compile(
    r"grep (.* )?(-[a-zA-Z]*o|--only|--colou?r)|tar ([a-z]*O|(.* )?(-[a-zA-Z]*O|--to-stdout))"
    r"|split( -\S+| \d+[kKmM]?)*( - .*| -)?$|printf -v \S+ .*\\[x0-3]"
)
_WRAPPER = re.compile("builtin|busybox|command|env|nice|nohup|sudo|time|timeout|xargs")
_WRAPPER_OPTION = re.compile(r"-.*|[\d.]+[smh]?|\{\}|\w+=.*")
SHELL = re.compile(r"\.|bash|eval|sh|source|.*/.*|\$")  # `$` stands for a computed word.
# A function that starts a pipeline in such a loop would use up the loop's input.
PIPED_LOOP = re.compile(r"\|\s*(?:while|until)\b")

# The rest of one command, with its quoted strings kept whole.
ARGUMENTS = r"""(?:'[^']*'|"(?:[^"\\]|\\.)*"|[^|;&\n'"`)>])*"""
INTO_ARGUMENTS = rf"""{ARGUMENTS}(?:'[^']*|"[^"]*)?"""  # The same, but it may stop inside a string.
HIGH_ESCAPE = r"\\(?:x[89a-fA-F][0-9a-fA-F]|0?[23][0-7]{2})"
PRODUCERS = frozenset({"base32", "base64", "basenc", "bzip2", "gzip", "head", "tail", "tar", "xxd"})
_PRODUCING_FORM = re.compile(
    rf"""(?<![\w.-])(?:
        base(?:32|64|nc)(?={ARGUMENTS}\s-(?:\w*[dD]|-decode))
      | (?:head|tail)(?={ARGUMENTS}\s-(?:\w*c|-bytes))
      | (?:gzip|bzip2)(?={ARGUMENTS}\s-(?:\w*c|-stdout)|(?:\ +-\w*)*\ *(?:$|[|<>;&)`'"]))
      | tar(?=\ )(?!{ARGUMENTS}\s(?:-?[a-zA-Z]*f\ +|--file[=\ ])[^-\s])
      | xxd(?={ARGUMENTS}\s-\w*r) | openssl(?!{ARGUMENTS}\s-(?:hex|base64)) | dd(?=\ )
      | printf(?={INTO_ARGUMENTS}%[-\d]*(?:c|\.[1-9*]\d*s))
    )\b""",
    re.MULTILINE | re.VERBOSE,
)
# What follows a producer whose bytes reach only byte-safe commands, and end in a file or as text.
_PIPE_END = rf"{ARGUMENTS}(?:\|\s*(?:{_FILTERS})\b(?!{ARGUMENTS}\s-\w*[oO]){ARGUMENTS})*"
_TO_FILE = re.compile(rf"""{_PIPE_END}(?<![2-9])>>? *["']?(?:/workspace/|[^\s>&(/"'])""")
_TO_TEXT = re.compile(rf"{_PIPE_END}\|\s*(?:{_SUMMARIES}|base(?:32|64)(?!{ARGUMENTS}\s-+[dD]))\b")


def commands(line: str) -> Iterator[tuple[list[str], bool]]:
    """The words of each command that a line runs, and whether it is a text command."""
    try:
        analysis = bashkit.Bash().analyze(line.encode(errors="replace").decode())
    except bashkit.BashError:
        analysis = None
    if analysis is None or analysis.truncated:
        yield ["$"], True
        return
    for command in analysis.commands:
        if command.is_assignment_only or (command.name is None and not analysis.is_opaque):
            if command.context == "substitution" and not command.assignments:  # $(< file)
                yield ["$(…)"], True
            continue
        for words in _unwrapped(["$" if w is None else w for w in (command.name, *command.args)]):
            name, no_data = words[0], _NO_DATA.fullmatch(words[0])
            safe = no_data or name in BYTE_SAFE or name in analysis.functions
            yield words, not safe or bool(_UNSAFE_FORMS.match(" ".join(words)))
            prints_data = name in ("echo", "printf") or not (
                no_data or name in _SUMMARIES.split("|")
            )
            if command.context == "substitution" and prints_data:
                yield ["$(…)"], True


def _unwrapped(words: Sequence[str]) -> Iterator[list[str]]:
    """`timeout 5 cat f` is as safe as `cat f`."""
    if _WRAPPER.fullmatch(words[0]):
        inner = [i for i, word in enumerate(words) if i and not _WRAPPER_OPTION.fullmatch(word)]
        if words[0] == "xargs" and (not inner or words[inner[0]] in ("echo", "printf")):
            yield ["xargs"]
        elif inner:
            yield from _unwrapped(words[inner[0] :])
        return
    yield list(words)
    for index, word in enumerate(words[:-1] if words[0] == "find" else ()):
        if word in ("-exec", "-execdir", "-ok"):
            yield from _unwrapped(words[index + 1 :])


def producers(code: str, *, trust_files: bool) -> Iterator[tuple[str, bool]]:
    """Each command that can create such bytes from text and pass them on to any other.

    Gives its name, and whether a shell function of that name could stand in for it. `trust_files`
    says that every file is in the workspace, where the guard sees the bytes if they are read back.
    """
    for found in _PRODUCING_FORM.finditer(code):
        name, end = found[0], found.end()
        contained = _TO_TEXT.match(code, end) or (trust_files and _TO_FILE.match(code, end))
        if not (contained and name not in ("basenc", "openssl", "xxd")):
            before = re.split(r"[|;&\n]", code[max(0, end - 500) : end])[-1]
            wrapped = re.search(rf"\b(?:{_WRAPPER.pattern}|find)\s|/{name}$", before)
            piped = code[:end].removesuffix(before).endswith("|")
            yield name, not wrapped and (piped or not PIPED_LOOP.search(code))


def escapes_binary(text: str) -> bool:
    """Whether its escapes spell bytes that are not UTF-8, or are completed at run time."""
    for run in re.findall(f"(?:{HIGH_ESCAPE})+", text):
        codes = run.split("\\")[1:]
        if not is_utf_8(bytes(int(c[1:], 16) if c[0] == "x" else int(c, 8) for c in codes)):
            return True
    return bool(re.search(r"\\(?:x|\\0?)[$%]", text))


def is_utf_8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True
