"""The scripts that a user would write in place of conebench, on two processes. Each prints its means.

python loops.py JOB FIRST SECOND [MODEL]
"""

import functools
import json
import multiprocessing
import os
import sys
from pathlib import Path

os.environ |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "ORT_DISABLE_TELEMETRY": "1"}

import numpy as np
import soundfile

job, first, second, *model = sys.argv[1:]


def read_pair(name):
    return (soundfile.read(Path(directory, name))[0] for directory in (first, second))


def compute_pesq(name):
    import pesq

    return [pesq.pesq(16000, *read_pair(name), "wb")]


def compute_pesq_and_stoi(name):
    import pesq
    import pystoi

    clean, output = read_pair(name)
    return [
        pesq.pesq(16000, clean, output, "wb"),
        *(pystoi.stoi(clean, output, 16000, extended) for extended in (False, True)),
    ]


def denoise_file(name):
    import noisereduce

    noisy, rate = soundfile.read(Path(first, name))
    job_count = 1 if len(NAMES) > 1 else 2
    soundfile.write(Path(second, name), noisereduce.reduce_noise(noisy, rate, n_jobs=job_count), rate)
    return [len(noisy)]


@functools.cache
def load_models():
    import onnxruntime

    from conebench_plugins.enhancers.gtcrn import Gtcrn

    gtcrn = Gtcrn(*model)
    assert gtcrn.session
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    onnxruntime.InferenceSession = functools.partial(onnxruntime.InferenceSession, sess_options=options)
    from speechmos import dnsmos

    return gtcrn, dnsmos


def score_gtcrn_with_dnsmos(name):
    from conebench.interfaces import Scene

    (gtcrn, dnsmos), (_, noisy) = load_models(), read_pair(name)
    signals = noisy, gtcrn(Scene(noisy=noisy.astype("f"), rate=16000))
    scores = [dnsmos.run(signal / max(1, np.abs(signal).max()), 16000) for signal in signals]
    return [float(score[f"{key}_mos"]) for score in scores for key in ("ovrl", "sig", "bak", "p808")]


NAMES = sorted(os.listdir(first))
if len(NAMES) == 1:
    rows = [globals()[job](NAMES[0])]
else:
    with multiprocessing.get_context("fork").Pool(2) as pool:
        rows = pool.map(globals()[job], NAMES, chunksize=1 + len(NAMES) // 100)
print(json.dumps(np.mean(rows, axis=0).tolist()))
