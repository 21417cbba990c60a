"""The kernels load on a thread, beside the main thread's imports."""

import subprocess
import sys

import pytest

# The thread finds scipy.linalg missing, and the main thread begins to import it just then.
AT_THE_WORST_MOMENT = """
import sys, threading, time
missed, begun = threading.Event(), threading.Event()

def hold(event, arguments):
    is_main = threading.current_thread() is threading.main_thread()
    if event == "import" and arguments[0] == "scipy.linalg" and not is_main:
        missed.set()
        begun.wait()
    elif event == "import" and arguments[0].startswith("scipy.linalg.") and not begun.is_set():
        if is_main:
            begun.set()
            time.sleep(0.2)

def load():
    from runner.algorithms.ppo.compiled.cache import load_kernels
    print(len(load_kernels(lambda finding: None)))

sys.addaudithook(hold)
(thread := threading.Thread(target=load)).start()
missed.wait()
import scipy.linalg
thread.join()
"""


@pytest.mark.slow
def test_two_threads_that_import_scipy_do_not_deadlock():
    command = [sys.executable, "-c", AT_THE_WORST_MOMENT]
    assert subprocess.check_output(command, timeout=300).split() == [b"2"]
