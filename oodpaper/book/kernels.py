"""Kernels that start at once: each is a fork of one process that has imported torch.

That process runs no cell and imports none of this package. So no state passes from one notebook
to the next, and an edit to the package is seen.
"""

import atexit
import gc
import multiprocessing
import os
import signal
import sys
import threading
from contextlib import suppress
from types import ModuleType
from typing import Any, ClassVar

from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from jupyter_client.provisioning import LocalProvisioner

_SLOW_TO_IMPORT = [
    "IPython.core.completer",
    "ipykernel.debugger",
    "ipykernel.kernelapp",
    "jupyter_client.manager",
    "seaborn",
    "sklearn.datasets",
    "sklearn.linear_model",
    "torch",
]
_READ_ON_IMPORT = {
    # Idle threads sleep. Spinning, they made a small training three times slower on busy cores.
    "OMP_WAIT_POLICY": "PASSIVE",
    "OPENBLAS_THREAD_TIMEOUT": "4",
    "PYDEVD_DISABLE_FILE_VALIDATION": "1",  # or ipykernel's debugger prints a warning
}


class Kernel(AsyncKernelManager):
    """ipykernel in this interpreter, whatever kernels the user has installed under its name."""

    started: ClassVar[list["Kernel"]] = []

    def __init__(self, **options: Any) -> None:
        super().__init__(**options, kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
        if sys.platform == "linux":  # macOS's system libraries do not survive a fork
            self.provisioner = _Forking(kernel_spec=self.kernel_spec, parent=self)
        self.started.append(self)

    @classmethod
    def stop_all(cls) -> None:
        """A kernel leads its own process group, which the terminal's Ctrl-C does not reach."""
        for kernel in cls.started:
            process = getattr(kernel.provisioner, "process", None)
            if process and process.poll() is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGTERM)


class _Forking(LocalProvisioner):
    async def launch_kernel(self, cmd: list[str], **options: Any) -> Any:
        multiprocessing.set_forkserver_preload(_SLOW_TO_IMPORT)
        os.environ.update(_READ_ON_IMPORT | os.environ)
        fork: Any = _Fork(target=_serve, args=(cmd[cmd.index("-f") :], options["env"]))
        fork.start()
        self.process, self.pid, self.pgid = fork, fork.pid, fork.pid
        return self.connection_info


class _Fork(multiprocessing.context.ForkServerProcess):
    """With as much of `Popen`'s interface as `LocalProvisioner` uses."""

    stdin = stdout = stderr = None
    _lock = threading.Lock()  # both methods read exit codes from pipes, which give them only once

    def start(self) -> None:
        with self._lock:
            # Hidden, because multiprocessing would run the caller's script again in the fork.
            main, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
            try:
                super().start()
            finally:
                sys.modules["__main__"] = main

    def poll(self) -> int | None:
        with self._lock:
            return self.exitcode

    wait = poll  # it is called only once the process has ended

    def send_signal(self, signum: int) -> None:
        with suppress(ProcessLookupError):
            os.kill(self.pid, signum)  # type: ignore[arg-type]


def _serve(arguments: list[str], environment: dict[str, str]) -> None:
    import matplotlib
    from ipykernel.kernelapp import launch_new_instance

    os.setsid()
    gc.freeze()  # or each collection would walk, and so copy, all that was imported
    os.environ.clear()
    os.environ.update(environment)
    # ipykernel asks for this through the environment, which matplotlib has read already.
    matplotlib.rcParams["backend"] = "module://matplotlib_inline.backend_inline"
    threading.Thread(target=_end_with_the_builder, daemon=True).start()
    try:
        launch_new_instance(arguments, parent_handle=0)
    finally:
        atexit._run_exitfuncs()  # a fork skips them, and would leave its temporary folders


def _end_with_the_builder() -> None:
    multiprocessing.parent_process().join()  # type: ignore[union-attr]
    os.killpg(0, signal.SIGTERM)
