"""Reading an audio file as mono samples at one rate. FFmpeg, through PyAV, does the decoding and resampling."""

from __future__ import annotations

import itertools
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.container import InputContainer

_FORMATS_WITH_DURATION = {"aiff", "flac", "matroska", "mov", "mp3"}  # FFmpeg only estimates the others'
_SLACK_SECONDS = 0.25  # for an encoder's padding
_WAV_HEADER = 44  # bytes, which some programs count twice
_WAV_UNKNOWN_SIZE = 0x7FFF0000  # from here up: what a program writes to a pipe, where it can't go back to the header
_OGG_PAGE, _OGG_MAX_PAGE = b"OggS\0", 65307  # how a page starts, and its most bytes
# A tag need not be UTF-8. PyAV 19 accepts any, and no longer has this option.
_LENIENT_TAGS: dict[str, Any] = {"metadata_errors": "ignore"} if int(av.__version__.partition(".")[0]) < 19 else {}


class AudioError(Exception):
    """An audio file is missing, damaged or of an unknown kind."""


def read_audio(path: Path, rate: int) -> np.ndarray:
    """The first audio track, with its channels averaged. The samples lie in a temporary file, so any length fits."""
    try:
        with path.open("rb") as file, tempfile.TemporaryFile() as spool:
            if not (header := file.peek(28)):
                raise AudioError(f"{path} is empty")
            if path.is_file():  # and not a pipe
                _check_end(path, header)
            # With no protocol allowed, a playlist can't make FFmpeg open anything else.
            with av.open(file, container_options={"protocol_whitelist": "none"}, **_LENIENT_TAGS) as container:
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


def _check_end(path: Path, header: bytes) -> None:
    """FFmpeg would take a WAV or Ogg file that ends early for a shorter one."""
    size = path.stat().st_size
    if size + _WAV_HEADER < (promised := _promised_wav_bytes(header)):
        raise AudioError(f"{path} is truncated: it has {size} of its {promised} bytes")
    if header.startswith(_OGG_PAGE):
        tail = np.fromfile(path, np.uint8, offset=max(0, size - _OGG_MAX_PAGE)).tobytes()
        page = tail[tail.rfind(_OGG_PAGE) :]  # 26 bytes, a count of segments, their sizes, and the segments
        if len(page) < 27 or len(page) < 27 + page[26] + sum(page[27 : 27 + page[26]]):
            raise AudioError(f"{path} is truncated: it ends within a page")


def _promised_wav_bytes(header: bytes) -> int:
    """The file's size by its header, or 0 if that is not a WAV file's or doesn't say."""
    if header.startswith(b"RF64"):  # the form for long recordings, whose first chunk has the size
        return 8 + int.from_bytes(header[20:28], "little", signed=True)
    promised = 8 + int.from_bytes(header[4:8], "little")
    return promised if header.startswith(b"RIFF") and promised < _WAV_UNKNOWN_SIZE else 0


def _frames(path: Path, container: InputContainer) -> Iterator[av.AudioFrame]:
    if not container.streams.audio:
        raise AudioError(f"{path} has no audio track")
    end, promised = 0.0, _promised_seconds(path, container)  # first, as decoding changes the track's bit rate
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
    if end + _SLACK_SECONDS < promised:
        raise AudioError(f"{path} is truncated: it has {end:.1f} of its {promised:.1f} seconds")


def _promised_seconds(path: Path, container: InputContainer) -> float:
    """The track's duration by the file's header, or 0 if that doesn't say."""
    track, kind = container.streams.audio[0], container.format.name.partition(",")[0]
    if kind not in _FORMATS_WITH_DURATION:
        return 0
    if not track.duration:
        return (container.duration or 0) / av.time_base if len(container.streams) == 1 else 0
    seconds = float(track.duration * track.time_base)
    # An MP3 file may have no header. Then the duration is its size over a rounded bit rate, and promises nothing.
    is_estimated = kind == "mp3" and seconds * (track.codec_context.bit_rate or 0) / 8 < 1.01 * path.stat().st_size
    return 0 if is_estimated else seconds


def _mono(frames: Iterator[av.AudioFrame], rate: int) -> Iterator[np.ndarray]:
    # Files that were joined can change their format part-way, and a resampler takes only one.
    for _, run in itertools.groupby(frames, lambda frame: (frame.sample_rate, frame.layout.name, frame.format.name)):
        resampler = av.AudioResampler("flt", rate=rate)
        for frame in itertools.chain(run, [None]):
            for resampled in resampler.resample(frame):
                yield resampled.to_ndarray().reshape(resampled.samples, -1).mean(axis=1)
