"""Learn the shipped dictionary and gain rule from clean speech, with one directory for each speaker."""

import argparse
import sys
from collections import deque
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np
from rich.progress import Progress

from conebench.audio.files import list_audio_files, load_audio, open_recording
from conebench.dictionary import Dictionary
from conebench.errors import ConebenchError
from conebench.numerics.arrays import Array
from conebench_plugins.enhancers import shipped
from conebench_plugins.enhancers.separation import create_analysis
from conebench_plugins.enhancers.shipped import RATE
from conebench_plugins.enhancers.training import noises
from conebench_plugins.enhancers.training.examples import SpeakerSplit, generate_examples, split_speakers

DEFAULT_STEP_COUNT = 10000
BATCH_SIZE = 8
DICTIONARY_SECONDS = 360
REUSE_COUNT = 3
"""How often an example is drawn on average. Examples are reused because generating them is slow."""
REPLAY_BUFFER_SIZE = 6000
INITIAL_EXAMPLE_COUNT = 600
"""Extra examples generated at the start, so that the first batches do not repeat a few mixtures."""


def read_speakers(root: Path) -> list[Array]:
    speaker_files = [
        list_audio_files(directory) for directory in sorted(root.iterdir()) if directory.is_dir()
    ]
    speakers = [
        [load_audio(open_recording(path), RATE) for path in files] for files in speaker_files if files
    ]
    if len(speakers) < 2:
        raise ConebenchError(
            f"{root} must contain a directory of clean speech for each of two or more speakers."
        )
    return [np.concatenate(recordings) for recordings in speakers]


def learn_generic_dictionary(speakers: Sequence[Array]) -> Dictionary:
    """Learn from DICTIONARY_SECONDS of speech, divided equally among the speakers, each at unit power."""
    samples_per_speaker = DICTIONARY_SECONDS * RATE // len(speakers)
    return create_analysis(RATE).learn(
        [noises.normalise_power(samples[:samples_per_speaker]) for samples in speakers], seed=0
    )


def iter_batches(splits: Sequence[SpeakerSplit], generic: Dictionary) -> Iterator[list[Array]]:
    """Yield [features, targets, weights], sampled from a buffer of the most recent examples."""
    rng = np.random.default_rng(0)
    replay_buffer: deque[tuple[Array, ...]] = deque(maxlen=REPLAY_BUFFER_SIZE)
    generated_count = drawn_count = 0
    while True:
        initial_count = min(drawn_count + BATCH_SIZE, INITIAL_EXAMPLE_COUNT)
        while generated_count < initial_count + drawn_count / REUSE_COUNT:
            new_examples = generate_examples(rng, splits, generic)
            replay_buffer += new_examples
            generated_count += len(new_examples)
        drawn_count += BATCH_SIZE
        batch = [replay_buffer[index] for index in rng.integers(len(replay_buffer), size=BATCH_SIZE)]
        yield [np.stack(part) for part in zip(*batch, strict=True)]


def train_shipped_model(speakers: Sequence[Array], steps: int, *, bfloat16: bool) -> shipped.ShippedModel:
    from conebench_plugins.enhancers.training.torch_network import fit_network

    with Progress() as bar:
        task = bar.add_task("Training", total=1)
        generic = learn_generic_dictionary(speakers)
        training_batches = iter_batches(split_speakers(speakers), generic)
        layers = fit_network(
            training_batches, steps, lambda fraction: bar.update(task, completed=fraction), bfloat16=bfloat16
        )
    return shipped.ShippedModel(generic, layers)


def check_output_path(path: Path, *, overwrite: bool) -> None:
    """Raise if `path` cannot be written, so that the error comes before the training."""
    if path.is_dir():
        raise ConebenchError(f"{path} is a directory. Give --output the name of a file.")
    if path.exists() and not overwrite:
        raise ConebenchError(f"{path} exists. Give another --output, or --overwrite to replace it.")
    path.parent.mkdir(parents=True, exist_ok=True)
    TemporaryFile(dir=path.parent).close()


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog=f"python -m {__package__}", description=__doc__)
    parser.add_argument("speech", type=Path)
    parser.add_argument("--output", type=Path, default=Path(shipped.PATH.name), help="default: %(default)s")
    parser.add_argument("--overwrite", action="store_true", help="replace the output if it exists")
    parser.add_argument("--steps", type=int, default=DEFAULT_STEP_COUNT, help="default: %(default)s")
    parser.add_argument("--bfloat16", action="store_true", help="faster on a CPU that has it, else slower")
    args = parser.parse_args(argv)
    if args.steps < 1:
        parser.error("--steps must be at least 1")
    if find_spec("torch") is None:
        sys.exit("Training needs PyTorch. Install it with: pip install '.[torch]'")
    try:
        output = args.output.expanduser()
        check_output_path(output, overwrite=args.overwrite)
        speakers = read_speakers(args.speech.expanduser())
        train_shipped_model(speakers, args.steps, bfloat16=args.bfloat16).save(output)
    except (ConebenchError, OSError) as error:
        sys.exit(str(error))
    print(f"Wrote {output}")


if __name__ == "__main__":
    main()
