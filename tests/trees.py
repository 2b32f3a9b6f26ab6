"""Writers of small corpora in every layout. Each returns the root to give to conebench.

Speech is a dict of speaker to sentence to 16-bit samples at 16 kHz, named as in TIMIT, so that the same
audio can go into several layouts under the same ids. Noise is a dict of name to 16-bit samples.
"""

import csv

import numpy as np
import scipy.io
import soundfile

from conebench_plugins.corpora import synthesis

RATE = 16000
NOISEX_RATE = 19980
SENTENCES = ("SA1", "SA2", "SI648", "SI1027", "SI1657", "SX37", "SX127", "SX217", "SX307", "SX397")


def convert_to_pcm(samples):
    return np.round(samples * 32768).clip(-32768, 32767).astype(np.int16)


def generate_speakers(speakers=2, seconds=0.6):
    """Ten sentences for each of FABC0, MABC1, FABC2 and so on."""
    return {
        f"{'F' if synthesis.is_female(speaker) else 'M'}ABC{speaker}": {
            sentence: convert_to_pcm(synthesis.synthesize_speech(0, speaker, take, round(seconds * RATE)))
            for take, sentence in enumerate(SENTENCES)
        }
        for speaker in range(speakers)
    }


def generate_noises(seconds=1.0):
    """Three noises under NOISEX-92's names, lasting `seconds` at its rate."""
    return {
        name: convert_to_pcm(synthesis.synthesize_noise(0, family, 0, round(seconds * NOISEX_RATE)))
        for name, family in zip(("volvo", "hfchannel", "f16"), synthesis.FAMILIES, strict=True)
    }


def iter_utterances(speech):
    for speaker, sentences in speech.items():
        for sentence, samples in sentences.items():
            yield speaker, sentence, samples


def write_file(path, content, rate=RATE, **options):
    """Write bytes, text or samples, creating the parent directories."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, np.ndarray):
        soundfile.write(path, content, rate, **options)
    else:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def encode_sphere(samples):
    """NIST SPHERE as TIMIT has it: a header of 1,024 bytes without `sample_coding`."""
    fields = (
        *("NIST_1A", "   1024", "database_id -s5 TIMIT", "channel_count -i 1"),
        *(f"sample_count -i {len(samples)}", f"sample_rate -i {RATE}", "sample_n_bytes -i 2"),
        *("sample_byte_format -s2 01", "sample_sig_bits -i 16", "end_head\n"),
    )
    return "\n".join(fields).encode().ljust(1024) + samples.astype("<i2").tobytes()


def add_junk_files(directory):
    """Add the non-audio and hidden files that real corpora contain."""
    for name in ("README", "notes.txt", ".DS_Store", "._a.wav", "__MACOSX/a.wav", ".trash/a.wav"):
        write_file(directory / name, "not audio")


def write_plain_corpus(root, speech, extension="wav"):
    for speaker, sentence, samples in iter_utterances(speech):
        write_file(root / speaker / f"{sentence}.{extension}", samples)
    write_file(root / "speakers.csv", "speaker,sex\n" + "".join(f"{name},{name[0]}\n" for name in speech))
    add_junk_files(root)
    return root


def write_timit(root, speech, lower=False, duplicates=False):
    case = str.lower if lower else str.upper
    for index, (speaker, sentences) in enumerate(speech.items()):
        directory = root / "data" / case(f"{'TEST' if index % 2 else 'TRAIN'}/DR{index % 8 + 1}/{speaker}")
        for sentence, samples in sentences.items():
            path = write_file(directory / case(f"{sentence}.WAV"), encode_sphere(samples))
            write_file(directory / case(f"{sentence}.TXT"), "0 1 words")
            if duplicates:
                write_file(path.with_name(f"{path.name}.wav"), samples)
    return root


def write_manifest(root, speech, delimiter=","):
    """As a spreadsheet saves it, with a byte order mark and CRLF, and with the rows in reverse."""
    rows = []
    for speaker, sentence, samples in iter_utterances(speech):
        path = write_file(root / "audio, (é)" / speaker / f"{sentence}.flac", samples)
        rows.append([path.relative_to(root), speaker, speaker[0]])
    path = root / ("speech.tsv" if delimiter == "\t" else "speech.csv")
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows([["Path", "Speaker", "Sex"], *reversed(rows)])
    return path


def write_aurora(root, speech, byte_order=">"):
    """Speakers become FAA, MAB and so on. Every second sample is kept, for 8 kHz."""
    for index, (speaker, sentences) in enumerate(speech.items()):
        directories = ("TESTA/CLEAN1", "TESTB/CLEAN1", "TESTC/CLEAN1") if index % 2 else ("TRAIN/CLEAN",)
        for take, samples in enumerate(sentences.values()):
            name = f"{speaker[0]}A{chr(ord('A') + index)}_{take}A.08"
            for directory in directories:
                kept = samples[::2] // (2 if "TESTC" in directory else 1)
                write_file(root / "SPEECHDATA" / directory / name, kept.astype(f"{byte_order}i2").tobytes())
            for directory in ("TESTA/N1_SNR-5", "TESTA/N2_SNR10"):
                write_file(root / "SPEECHDATA" / directory / f"{name[:-4]}B.08", bytes(200))
    return root


def write_librispeech(root, speech, subset="test-clean"):
    """Speakers become 19, 119 and so on."""
    lines = [";ID  |SEX| SUBSET           |MINUTES| NAME"]
    for index, (speaker, sentences) in enumerate(speech.items()):
        number = 100 * index + 19
        lines.append(f"{number:<5}| {speaker[0]} | {subset:<17}| 8.08 | |Reader|é")
        for take, samples in enumerate(sentences.values()):
            directory = root / "LibriSpeech" / subset / str(number) / str(198 + take % 2)
            write_file(directory / f"{number}-{directory.name}-{take:04}.flac", samples)
            write_file(directory / f"{number}-{directory.name}.trans.txt", "WORDS")
    write_file(root / "LibriSpeech" / "SPEAKERS.TXT", "\n".join(lines))
    return root


def write_vctk(root, speech, names=("wav48/{speaker}/{utterance}.wav",)):
    """Speakers become p225, p226 and so on. Each utterance is written under all the `names`."""
    lines = ["ID  AGE  GENDER  ACCENTS  REGION"]
    for number, (speaker, sentences) in enumerate(speech.items(), 225):
        lines.append(f"{number}  23  {speaker[0]}    English    Surrey")
        for take, samples in enumerate(sentences.values(), 1):
            for name in names:
                write_file(
                    root / name.format(speaker=f"p{number}", utterance=f"p{number}_{take:03}"), samples
                )
    write_file(root / "speaker-info.txt", "\n".join(lines))
    return root


def write_noisex(root, noises, mat=False):
    root.mkdir(parents=True, exist_ok=True)
    for name, samples in noises.items():
        if mat:
            scipy.io.savemat(root / f"{name}.mat", {name: samples[:, None]})
        else:
            write_file(root / f"{name}.wav", samples, NOISEX_RATE)
    return root


def write_demand(root, noises, channels=3):
    """Microphone n hears the scene n - 1 samples late."""
    for name, samples in noises.items():
        for channel in range(channels):
            write_file(root / name.upper() / f"ch{channel + 1:02}.wav", np.roll(samples, channel))
    return root


def encode_with_ffmpeg(path, samples, codec, rate=RATE, tracks=1, video_seconds=0, **options):
    """Write 16-bit samples through FFmpeg, in the container that the name gives, with its `options`."""
    import av

    path.parent.mkdir(parents=True, exist_ok=True)
    layout = "mono" if samples.ndim == 1 else "stereo"
    with av.open(str(path), "w", container_options=options) as container:
        streams = [container.add_stream(codec, rate, layout=layout, bit_rate=64000) for _ in range(tracks)]
        if video_seconds:
            video = container.add_stream("mpeg4", 5, width=32, height=32)
            for _ in range(5 * video_seconds):
                container.mux(video.encode(av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), np.uint8))))
            container.mux(video.encode(None))
        for stream in streams:
            for start in range(0, len(samples), 1024):
                frame = av.AudioFrame.from_ndarray(
                    samples[start : start + 1024].reshape(1, -1), "s16", layout
                )
                frame.sample_rate, frame.pts = rate, start
                container.mux(stream.encode(frame))
            container.mux(stream.encode(None))
    return path
