"""Reading an audio file as mono samples at one rate. FFmpeg, through PyAV, does the decoding and resampling."""

from __future__ import annotations

import itertools
import tempfile
from collections.abc import Iterator
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer

_FORMATS_WITH_DURATION = {"aiff", "caf", "flac", "matroska", "mov", "mp3"}  # FFmpeg only estimates the others'
_SLACK_SECONDS = 0.25  # for an encoder's padding
_WAV_HEADER = 44  # bytes, which some programs count twice
_WAV_UNKNOWN_SIZE = 0x7FFF0000  # from here up: what a program writes to a pipe, where it can't go back to the header


class AudioError(Exception):
    """An audio file is missing, damaged or of an unknown kind."""


def read_audio(path: Path, rate: int) -> np.ndarray:
    """The first audio track, with its channels averaged. The samples lie in a temporary file, so any length fits."""
    try:
        with path.open("rb") as file, tempfile.TemporaryFile() as spool:
            if not (header := file.peek(12)):
                raise AudioError(f"{path} is empty")
            _check_wav_size(path, header)
            # With no protocol allowed, a playlist can't make FFmpeg open anything else.
            with av.open(file, container_options={"protocol_whitelist": "none"}, metadata_errors="ignore") as container:
                for samples in _mono(_frames(path, container), rate):
                    if not np.isfinite(samples).all():
                        raise AudioError(f"{path} is damaged: it has samples that aren't finite")
                    spool.write(samples.tobytes())
            if not spool.tell():
                raise AudioError(f"{path} has no samples")
            spool.flush()
            return np.memmap(spool, np.float32, "r")
    except av.FFmpegError as error:
        raise AudioError(f"{path} is truncated, damaged or not audio of a known format ({error.strerror})") from None
    except OSError as error:
        raise AudioError(f"{path} can't be read: {error.strerror}") from None


def _check_wav_size(path: Path, header: bytes) -> None:
    """FFmpeg would take a WAV file that ends early for a shorter one."""
    if header[:4] == b"RIFF" and path.is_file():
        promised, size = 8 + int.from_bytes(header[4:8], "little"), path.stat().st_size
        if size + _WAV_HEADER < promised < _WAV_UNKNOWN_SIZE:
            raise AudioError(f"{path} is truncated: it has {size} of its {promised} bytes")


def _frames(path: Path, container: InputContainer) -> Iterator[av.AudioFrame]:
    if not container.streams.audio:
        raise AudioError(f"{path} has no audio track")
    end = 0.0
    for packet in container.demux(container.streams.audio[0]):
        try:
            frames = packet.decode()
        except av.InvalidDataError:
            if container.format.name != "mp3":  # where players skip whatever lies between frames, such as tags
                raise
            continue
        for frame in frames:
            end = max(end, frame.time or 0) + frame.samples / frame.sample_rate
            yield frame
    if end + _SLACK_SECONDS < (promised := _promised_seconds(path, container)):
        raise AudioError(f"{path} is truncated: it has {end:.1f} of its {promised:.1f} seconds")


def _promised_seconds(path: Path, container: InputContainer) -> float:
    """The track's duration by the file's header, or 0 if that doesn't say."""
    track, kind = container.streams.audio[0], container.format.name.partition(",")[0]
    if kind not in _FORMATS_WITH_DURATION:
        return 0
    if not track.duration:
        return (container.duration or 0) / av.time_base if len(container.streams) == 1 else 0
    seconds = float(track.duration * track.time_base)
    is_estimated = kind == "mp3" and seconds * (track.bit_rate or 0) / 8 <= path.stat().st_size  # from that size
    return 0 if is_estimated else seconds


def _mono(frames: Iterator[av.AudioFrame], rate: int) -> Iterator[np.ndarray]:
    # Files that were joined can change their format part-way, and a resampler takes only one.
    for _, run in itertools.groupby(frames, lambda frame: (frame.sample_rate, frame.layout.name, frame.format.name)):
        resampler = av.AudioResampler("flt", rate=rate)
        for frame in itertools.chain(run, [None]):
            for resampled in resampler.resample(frame):
                yield resampled.to_ndarray().reshape(resampled.samples, -1).mean(axis=1)
