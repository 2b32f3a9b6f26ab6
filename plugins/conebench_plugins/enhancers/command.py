"""An enhancer that runs an external program, which reads one WAV file and writes another."""

import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import soundfile

from conebench.audio.files import load_audio, open_recording
from conebench.errors import ConebenchError
from conebench.interfaces import Array, Scene
from conebench_plugins.enhancers.scripts import find_python_files

MAX_INPUT_PEAK = 0.9
"""A louder input is scaled down to this peak, so that a PCM file does not clip."""
LOG_TAIL_LENGTH = 300
"""The characters of the program's log that an error message quotes."""


@dataclass
class Command:
    """Run a program, with no shell. In `argv`, `{input}` and `{output}` stand for the two files.

    The cache key includes the program, the files and directories that the options name, and the Python
    modules that the program runs.
    """

    argv: tuple[str, ...]
    timeout: float = 60.0
    """In seconds, for each call."""
    subtype: Literal["PCM_16", "PCM_24", "FLOAT"] = "PCM_16"
    """The input's sample format. It is scaled down so that nothing clips, and the output is scaled back."""
    data: tuple[str, ...] = ()
    """Further files or directories that affect the program's output."""
    scratch: tuple[str, ...] = ()
    """Files or directories in `argv` that the program writes to. The cache key excludes them."""
    rate: int | None = None
    """The sample rate that the program requires. The default is the trial's."""
    gpus: float = 0.0
    external = True
    deterministic = False  # Each call is a new process, so there is no state to check for.

    def __post_init__(self) -> None:
        for placeholder in ("{input}", "{output}"):
            if not any(placeholder in argument for argument in self.argv):
                raise ValueError(f"argv must contain {placeholder}, but is {list(self.argv)}")
        program, *arguments = map(os.path.expanduser, self.argv)
        if (executable := shutil.which(program)) is None:
            cause = "is not executable" if os.path.isfile(program) and os.sep in program else "was not found"
            raise ValueError(f"the program {self.argv[0]} {cause}")
        for path in self.data:
            if not os.path.exists(os.path.expanduser(path)):
                raise ValueError(f"the path {path} in the option data does not exist")
        # Another plugin in this process may change the working directory later.
        self._working_directory = os.getcwd()
        self._resolved_argv = [os.path.join(self._working_directory, executable), *arguments]

    @property
    def files(self) -> list[str]:
        return [self._resolved_argv[0], *map(str, find_python_files(self._resolved_argv))]

    @property
    def resources(self) -> dict[str, float]:
        return {"GPU": self.gpus} if self.gpus else {}

    def __call__(self, scene: Scene) -> Array:
        scale = max(1.0, float(np.abs(scene.noisy).max()) / MAX_INPUT_PEAK)
        with tempfile.TemporaryDirectory() as directory:
            input_path, output_path = f"{directory}/noisy.wav", f"{directory}/enhanced.wav"
            soundfile.write(input_path, scene.noisy / scale, scene.rate, self.subtype)
            argv = [
                argument.replace("{input}", input_path).replace("{output}", output_path)
                for argument in self._resolved_argv
            ]
            self._run_program(argv, Path(directory, "log"))
            if not os.path.isfile(output_path):
                raise ConebenchError(f"{self.argv[0]} wrote no output file")
            try:
                estimate: Array = load_audio(open_recording(Path(output_path)), scene.rate) * scale
            except ConebenchError as error:
                raise ConebenchError(
                    str(error).replace(output_path, f"the output of {self.argv[0]}")
                ) from error
        return estimate

    def _run_program(self, argv: list[str], log_path: Path) -> None:
        with log_path.open("wb") as log_file:
            # A new process group lets `killpg` end the program's children too.
            process = subprocess.Popen(
                argv,
                cwd=self._working_directory,
                stdin=subprocess.DEVNULL,
                stdout=log_file,
                stderr=log_file,
                process_group=0,
            )
        try:
            exit_status = process.wait(self.timeout)
        except subprocess.TimeoutExpired:
            raise ConebenchError(f"{self.argv[0]} exceeded its timeout of {self.timeout:g} s") from None
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        if exit_status:
            log_tail = " ".join(log_path.read_text(errors="replace").split())[-LOG_TAIL_LENGTH:]
            raise ConebenchError(f"{self.argv[0]} exited with status {exit_status}: {log_tail}")
