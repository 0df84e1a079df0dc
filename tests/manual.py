"""The manual's code blocks, and a shell that is just enough to run its jobs."""

import logging
import re
import shlex
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager, redirect_stdout
from pathlib import Path

import programs
from network import background, free_port, until

from covey.cli.main import app

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("reproductions/**/*.md")])
END_OF_JOB = "<!-- The tests run the commands above"


def blocks(text, language=r"\w+"):
    return re.findall(rf"(?s)```(?:{language})\n(.*?)```", text)


def lines(text):
    """The lines of a page's shell blocks, with those that go on joined."""
    return "".join(blocks(text, "sh")).replace("\\\n", " ").splitlines()


def covey_commands(line):
    """The arguments of each `covey` in a line of shell."""
    words = shlex.shlex(line, posix=True, punctuation_chars="|&>")
    words.whitespace_split = True
    commands = [[]]
    for word in words:
        commands.append([]) if word in ("|", "&", "&&", ">") else commands[-1].append(word)
    return [it[1:] for it in commands if it and Path(it[0]).name == "covey"]


@contextmanager
def job(page):
    """Save a page's named files, and run its commands. Its servers run until this is left."""
    text, port = page.read_text("utf-8").partition(END_OF_JOB)[0], free_port()
    for block in blocks(text):
        if named := re.match(r"# (\S+\.\w+)\n", block):
            Path(named[1]).write_text(block, "utf-8")
    log, threads = logging.getLogger("covey"), []
    with ExitStack() as stack:
        stack.callback(log.setLevel, log.level)  # a command takes the process for its own
        stack.callback(setattr, log, "handlers", list(log.handlers))
        for line in lines(re.sub(r"\b(8443|18830)\b", str(port), text)):
            words = shlex.split(line, comments=True)
            if words == ["wait"]:
                assert not any(thread.result(300) for thread in threads)
            elif words[0] == "mosquitto":
                _start(stack, [programs.find("mosquitto"), *words[1:-1]])
                until(lambda: _listens(port))
            elif words[:3] == ["covey", "filter", "fog"]:  # it handles signals, as no thread can
                _start(stack, [sys.executable, "-m", *words[:-1]])
            elif words[0] != "covey":
                path = f"PATH={shlex.quote(str(Path(sys.executable).parent))}:$PATH; "
                subprocess.run(path + line, shell=True, check=True, timeout=300)
            elif words[-1] == "&":
                threads.append(background(_covey, words[1:-1]))
            elif words[-2] == ">":
                with Path(words[-1]).open("w", encoding="utf-8") as file, redirect_stdout(file):
                    assert not _covey(words[1:-2]), line
            else:
                assert not _covey(words[1:]), line
        yield


def _covey(arguments):
    """Run a command in this process, which saves importing torch again. Gives its exit status."""
    return app(arguments, prog_name="covey", standalone_mode=False)


def _start(stack, words):
    stack.callback(stack.enter_context(subprocess.Popen(words)).terminate)


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
