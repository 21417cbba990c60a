"""`env=external`: a program that speaks JSON lines, as an env with dicts by agent.

docs/simulators.md has the protocol.
"""

from __future__ import annotations

import json
import shlex
import subprocess
import threading
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import spaces

from runner.core.findings import Fault, brief, fault
from runner.process.descendants import TIME_TO_END, descendants, end
from runner.process.events import Activity, tell
from runner.process.watchdog import WATCHDOG

PROTOCOL, LAST_LINES = 1, 8
ANSWER = {"observations", "rewards", "terminated", "truncated", "info", "masks", "state"}
KEEP_GOING = "it must answer every request, over many episodes, until its input ends"
FLUSH = "end each line with a newline, and flush the standard output after it"
encode = json.JSONEncoder(default=lambda array: array.tolist(), separators=(",", ":")).encode


def space_of(declared: Any) -> Any:
    """The Gymnasium space for one in JSON."""
    match declared:
        case {"discrete": int(count)}:
            return spaces.Discrete(count)
        case {"discrete": list(counts)}:
            return spaces.MultiDiscrete(counts)
        case {"list": item}:
            return spaces.Sequence(space_of(item))
        case {"dict": dict(parts)}:
            return spaces.Dict([(key, space_of(part)) for key, part in parts.items()])
        case {"shape": list(shape)} if declared.keys() <= {"shape", "low", "high"}:
            bounds = declared.get("low", -np.inf), declared.get("high", np.inf)
            low, high = (np.broadcast_to(np.float64(each), shape) for each in bounds)
            return spaces.Box(low, high, dtype=np.float64)
    raise ValueError(f"{brief(encode(declared))} is no space")


class External:
    """One running copy of the program. `options` join those of each reset."""

    def __init__(self, command: Sequence[Any], **options: Any) -> None:
        if isinstance(command, str) or not command:
            help = 'give its words as a list, as in "env.command=[java,Shop.java]"'
            raise fault("bad-value", "env.command is not a list of words", help=help)
        self.command, self.options = list(map(str, command)), options
        self.command_line = shlex.join(self.command)  # at which findings point
        self.last_lines: deque[str] = deque(maxlen=LAST_LINES)
        self.latest_state: Any = None
        self._start()

    def _start(self) -> None:
        pipe = subprocess.PIPE
        try:
            self.process: Any = subprocess.Popen(self.command, stdin=pipe, stdout=pipe, stderr=pipe)
        except OSError as error:
            help = "install it, or give its path; a program in this folder is ./NAME"
            raise self._fault(f"cannot be started: {error.strerror}", help=help) from None
        self.listener = threading.Thread(target=self._listen, daemon=True)
        self.listener.start()
        tell(Activity("building", "waiting for the program's first line, which it must flush"))
        WATCHDOG.explain_by(self.with_last_words)
        try:
            self._declare(self._read(after_banner=True))
        except BaseException:
            self.close()
            raise

    def _listen(self) -> None:
        with self.process.stderr as lines:
            for line in lines:
                self._note(line)

    def _note(self, line: bytes) -> None:
        self.last_lines.append(brief(line.decode(errors="replace").rstrip(), 200))

    def _declare(self, first: dict[str, Any]) -> None:
        if first.get("protocol") != PROTOCOL:
            got = f'"protocol": {encode(first.get("protocol"))}'
            raise self._fault(
                "speaks another protocol", expected=f'"protocol": {PROTOCOL}', got=got
            )
        try:
            agents = first["agents"]
            self.possible_agents = list(agents)
            self.observation_spaces = {a: space_of(x["observation"]) for a, x in agents.items()}
            self.action_spaces = {a: space_of(x["action"]) for a, x in agents.items()}
            self.state_space = space_of(first["state"]) if "state" in first else None
        except (AssertionError, AttributeError, LookupError, TypeError, ValueError) as error:
            expected = '"agents": {"ID": {"observation": SPACE, "action": SPACE}}'
            got = f"{type(error).__name__}: {error}"
            raise self._fault("declares its agents wrongly", expected=expected, got=got) from None

    def reset(self, seed: int, options: dict[str, Any] | None = None) -> Any:
        if self.process.stdin.closed:  # it has ended, which was a fault of an earlier episode
            self._start()
        request = {"seed": seed % 2**31, "options": self.options | (options or {})}
        answer = self._ask({"reset": request})
        return answer["observations"], self._info(answer)

    def step(self, actions: dict[str, Any]) -> Any:
        answer = self._ask({"step": actions})
        flags = [answer.get(key, False) for key in ("terminated", "truncated")]
        return answer["observations"], answer.get("rewards", {}), *flags, self._info(answer)

    def state(self) -> Any:
        return self.latest_state

    def _info(self, answer: dict[str, Any]) -> Any:
        self.latest_state, info = answer.get("state"), answer.get("info") or {}
        return {**info, "action_mask": answer["masks"]} if "masks" in answer else info

    def _ask(self, request: dict[str, Any]) -> dict[str, Any]:
        with suppress(OSError):  # it has ended, which reading tells better
            self.process.stdin.write(encode(request).encode() + b"\n")
            self.process.stdin.flush()
        answer = self._read()
        if "observations" not in answer or not answer.keys() <= ANSWER:
            self.close()  # it may be a stray line, after which each answer would be one behind
            expected = f"observations, and any of {', '.join(sorted(ANSWER - {'observations'}))}"
            raise self._fault("answers with other keys", expected=expected, got=", ".join(answer))
        return answer

    def _read(self, after_banner: bool = False) -> dict[str, Any]:
        """Some runtimes greet before the program starts, which nobody can turn off."""
        while (line := self.process.stdout.readline()) and after_banner and b"{" not in line:
            self._note(line)
        if not line:
            self.close()
            raise self._fault(
                f"has ended, with exit status {self.process.returncode}", help=KEEP_GOING
            )
        try:
            if isinstance(answer := json.loads(line), dict):
                return answer
            problem = "it is no object"
        except ValueError as error:
            problem = str(error)
        self.close()  # or each later answer would be one behind
        raise self._fault(
            "printed a line that is not a JSON object",
            got=f"{brief(line.decode(errors='replace').strip(), 250)}  ({problem})",
            help="put each object on one line, with a point in its numbers whatever the locale;"
            " print all else to the standard error",
        )

    def _fault(self, problem: str, **details: Any) -> Fault:
        found = fault("external", f"the program {problem}", where=self.command_line, **details)
        return self.with_last_words(found)

    def with_last_words(self, failure: Fault) -> Fault:
        """The fault with what the program last wrote to its standard error, in place of frames."""
        first, words = failure.findings[0], "".join(f"\n    {line}" for line in [*self.last_lines])
        help = (
            f"{FLUSH}; {first.help}"
            if first.code == "hang" and FLUSH not in first.help
            else first.help
        )
        trace = f"its last words:{words}" * bool(words)
        return Fault(
            replace(first, where=self.command_line, trace=trace, help=help),
            *failure.findings[1:],
        )

    def close(self) -> None:
        """The end of its input tells the program to end. One that does not is made to."""
        children = descendants(self.process.pid) if self.process.returncode is None else []
        with suppress(OSError):
            self.process.stdin.close()
        self.process.stdout.close()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(TIME_TO_END)
        self.process.kill()
        self.process.wait()
        end(children)
        self.listener.join(TIME_TO_END)
