"""Runs functions in a child process, which a driver may crash or hang without ending the run."""

import multiprocessing
import traceback


class Crash(Exception):
    """The child died, or was killed for taking too long."""


def _serve(connection):
    while True:
        try:
            function, args = connection.recv()
        except EOFError:
            return
        try:
            connection.send((True, function(*args)))
        except Exception:
            connection.send((False, traceback.format_exc()))


class Worker:
    """One child at a time, started when it is needed. It keeps its devices open from call to call."""

    def __init__(self, timeout):
        self.timeout = timeout
        self._process = self._connection = None

    def call(self, function, *args):
        if self._process is None:
            context = multiprocessing.get_context("spawn")
            self._connection, theirs = context.Pipe()
            self._process = context.Process(target=_serve, args=(theirs,), daemon=True)
            self._process.start()
            theirs.close()
        self._connection.send((function, args))
        if not self._connection.poll(self.timeout):
            self.stop()
            raise Crash(f"no answer in {self.timeout:g} s")
        try:
            has_returned, result = self._connection.recv()
        except (EOFError, ConnectionError):
            self._process.join()
            raise Crash(f"exit status {self.stop()}") from None
        if not has_returned:
            raise RuntimeError(f"the fuzzer itself failed:\n{result}")
        return result

    def stop(self):
        """Ends the child, and gives its exit status."""
        process, self._process = self._process, None
        if process is None:
            return None
        process.kill()
        process.join()
        self._connection.close()
        return process.exitcode
