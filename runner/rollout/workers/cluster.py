"""Workers on Ray. An actor only relays bytes to an ordinary child process on its node.

So deadlines, crashes, threads and random streams are exactly those of a local worker.
"""

from __future__ import annotations

import logging
import math
import os
import signal
import socket
import sys
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from runner.core.findings import Fault, brief, fault
from runner.core.plan import Plan
from runner.process import hashing
from runner.process.events import Event, listening, tell
from runner.process.launcher import Child, Lost
from runner.process.machine import GPUS
from runner.rollout.workers.shipping import CodeArchive
from runner.usercode.project import active_variables
from runner.usercode.references import revealed

LEAST_PATIENCE = 30.0  # seconds for the cluster to place a worker; a longer step_timeout raises it
STOPPING_SECONDS = 30.0  # for an actor to end its child and remove its files, once envs are closed


class Relay:
    """The actor. `code` is an archive, or on a local instance the driver's folder and path."""

    def __init__(
        self,
        code: CodeArchive | tuple[str, list[str]],
        step_timeout: float | None,
        variables: dict[str, str],
    ) -> None:
        self.scratch = None
        if isinstance(code, CodeArchive):
            self.scratch = tempfile.TemporaryDirectory(
                prefix="marl-runner-", ignore_cleanup_errors=True
            )
            code.unpack(Path(self.scratch.name))
        else:
            os.chdir(code[0])
            sys.path[:] = code[1]
        if os.environ.get(GPUS) == "":  # older Rays hide all from an actor that asks for none
            del os.environ[GPUS]
        os.environ.update(variables)
        self.child = Child(step_timeout, env_set=variables)

    def node(self) -> str:
        import ray

        return str(ray.get_runtime_context().get_node_id())

    def exchange(self, message: bytes) -> tuple[bytes | Exception, list[str]]:
        """The reply, and the lines that the env has logged meanwhile."""
        events: list[Event] = []
        reply: bytes | Exception
        with listening(events.append):
            self.child.send(message)
            try:
                reply = self.child.receive()
            except (Lost, Fault) as error:  # returned, or Ray would wrap it in an error of its own
                reply = error
        return reply, [line for line in events if isinstance(line, str)]

    def stop(self) -> None:
        self.child.join()
        if self.scratch:
            os.chdir(tempfile.gettempdir())
            self.scratch.cleanup()


class Cluster:
    """What one run's links share."""

    def __init__(self, ray: Any, plan: Plan, code: Any) -> None:
        self.ray, self.plan, self.code = ray, plan, ray.put(code)
        # `stop` has a thread of its own, so that it need not wait for a batch.
        options = {"num_cpus": 1, "scheduling_strategy": "SPREAD"}
        self.actors = ray.remote(**options, concurrency_groups={"stop": 1})(Relay)
        self.links: list[RayLink] = []
        # The driver's choice of cards holds on its own machine, and "none" holds everywhere.
        is_binding = os.environ.get(GPUS) == "" or not isinstance(code, CodeArchive)
        gpus = {GPUS: os.environ[GPUS]} if is_binding and GPUS in os.environ else {}
        self.variables = gpus | dict(active_variables()) | {hashing.VARIABLE: hashing.hash_seed()}
        self.latest: tuple[bytes, Any] = b"", None

    def connect(self) -> RayLink:
        self.links.append(RayLink(self))
        return self.links[-1]

    def stored(self, message: bytes) -> Any:
        """All workers get the same weights, which then cross the network once for each node."""
        if message is not self.latest[0]:
            self.latest = message, self.ray.put(message)
        return self.latest[1]


class RayLink:
    """A link to a worker's process, through an actor on its node."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster, self.ray = cluster, cluster.ray
        self.node = ""
        self.unanswered: deque[tuple[Any, Any]] = deque()  # each message, with its reply to come
        self.stopped: Any = None
        self.foreseen = False  # whether another actor on its node has been lost
        self._place()

    def _place(self) -> None:
        cluster, step_timeout = self.cluster, self.cluster.plan.settings.resources.step_timeout
        self.actor = cluster.actors.remote(cluster.code, step_timeout, cluster.variables)
        self.placed = self.actor.node.remote()
        self.unanswered = deque(self._ask(stored) for stored, _ in self.unanswered)

    def _ask(self, stored: Any) -> tuple[Any, Any]:
        return stored, self.actor.exchange.remote(stored)

    def send(self, message: bytes) -> None:
        self.unanswered.append(self._ask(self.cluster.stored(message)))

    def receive(self) -> bytes:
        try:
            self.node = self.node or self._await_place()
            while not self._ready(self.unanswered[0][1]):
                pass
            reply, logged = self.ray.get(self.unanswered.popleft()[1])
        except self.ray.exceptions.RayError as error:
            raise self._loss(error) from error
        for line in logged:
            tell(line)
        if isinstance(reply, Exception):
            raise reply
        return bytes(reply)

    def _ready(self, result: Any) -> bool:
        return bool(self.ray.wait([result], timeout=0.2)[0])  # short waits let Ctrl-C through

    def _await_place(self) -> str:
        plan, asked, last_loss = self.cluster.plan, time.monotonic(), ""
        patience = max(LEAST_PATIENCE, plan.settings.resources.step_timeout or 0)
        while True:
            try:
                if self._ready(self.placed):
                    return str(self.ray.get(self.placed))
            except self.ray.exceptions.RayError as error:
                last_loss = f"; one attempt was lost: {_last_line(error)}"
                self._place_again(error)
            if time.monotonic() - asked > patience:
                raise fault(
                    "cannot-place",
                    f"the Ray cluster has not placed a worker within {patience:g} s{last_loss}",
                    expected=f"a CPU for each of resources.workers={plan.workers}",
                    got=f"{self.ray.cluster_resources().get('CPU', 0):g} in the cluster, of which"
                    f" {self.ray.available_resources().get('CPU', 0):g} are free",
                    help="lower resources.workers or add nodes; for a cluster that scales up"
                    " slowly, raise resources.step_timeout",
                )

    def _place_again(self, error: Exception) -> None:
        """Until Ray notices that a node is gone, it sends actors there. They have done no work."""
        if getattr(error, "actor_init_failed", False):
            help = "install the same Python, Ray and marl-runner on every node"
            message = f"a node cannot start a worker: {_last_line(error)}"
            raise fault("cannot-place", message, help=help) from error
        self.ray.kill(self.actor)
        self._place()

    def _loss(self, error: Exception) -> Lost:
        # A node takes all its workers with it, and that must use up one restart, not all.
        lost = Lost(f"Ray lost its actor or node: {_last_line(error)}", counts=not self.foreseen)
        for link in self.cluster.links:
            link.foreseen |= bool(self.node) and link.node == self.node
        return lost

    def close(self) -> None:
        if self.stopped is None:
            self.stopped = self.actor.stop.options(concurrency_group="stop").remote()

    def join(self) -> None:
        if self in self.cluster.links:
            self.cluster.links.remove(self)
            self.close()
            if self.node or self._ready(self.placed):
                plan = self.cluster.plan
                closing = plan.copies * (plan.settings.resources.step_timeout or math.inf)
                deadline = time.monotonic() + closing + STOPPING_SECONDS
                while not self._ready(self.stopped) and time.monotonic() < deadline:
                    pass
            self.ray.kill(self.actor)


def _last_line(error: Exception) -> str:
    return brief(str(error).strip().rpartition("\n")[2], 200)


@contextmanager
def ray_links(plan: Plan) -> Iterator[Callable[[], RayLink]]:
    """A Ray that the user has initialised is used as it is, and stays up."""
    try:
        import ray
    except ImportError:
        raise fault("missing-package", "resources=ray needs Ray", help="pip install ray") from None
    address = revealed(plan.settings.resources.address, "resources.address")
    ours = not ray.is_initialized()
    local = ours and address in (None, "local")
    code = (os.getcwd(), list(map(os.path.abspath, sys.path))) if local else CodeArchive.of(plan)
    try:
        if ours:
            _start(ray, "local" if local else str(address), plan.workers)
        cluster = Cluster(ray, plan, code)
        try:
            yield cluster.connect
        finally:
            for link in list(cluster.links):
                link.join()
    finally:
        if ours:
            ray.shutdown()


def _start(ray: Any, address: str, workers: int) -> None:
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    local_options = {"num_cpus": workers, "include_dashboard": False} if address == "local" else {}
    host, _, port = address.rpartition("//")[2].rpartition(":")
    handler = signal.getsignal(signal.SIGTERM)
    try:
        if port.isdigit():  # Ray itself would keep trying for many minutes
            socket.create_connection((host.strip("[]"), int(port)), LEAST_PATIENCE).close()
        ray.init(address, logging_level=logging.WARNING, **local_options)
    except (OSError, OverflowError, RuntimeError, ValueError) as error:
        raise fault(
            "no-cluster",
            f"Ray cannot be reached at {brief(address)}: {brief(error, 300)}",
            help="on a node of the cluster, give resources.address=auto or the head's HOST:PORT;"
            " null starts a local instance",
        ) from error
    finally:
        # Ray's own handler would exit without our last checkpoint.
        if threading.current_thread() is threading.main_thread():
            with suppress(TypeError):  # a handler that was not set from Python
                signal.signal(signal.SIGTERM, handler)
