"""The transcribe example, against outputs of `transformers` that scripts/model_references.py stored."""

import json
import wave
from pathlib import Path

import av
import numpy as np
import pytest
from support import pretrained
from support.pretrained import WHISPER, WHISPER_GENERATION, WHISPER_SEEDS, warble, write_json
from support.samples import THOROUGH

from examples.pretrained.files import Settings
from examples.transcribe.__main__ import main
from examples.transcribe.audio import AudioError, read_audio
from examples.transcribe.checkpoint import DEFAULT_MODEL, locate, parse_config, parse_special_tokens
from examples.transcribe.model import Whisper
from examples.transcribe.spectrogram import Spectrogram
from examples.transcribe.transcription import opening, transcribe, whole_segments

REFERENCES = json.loads(Path(__file__).with_name("transcribe_references.json").read_bytes())
TINY = REFERENCES[str(WHISPER_SEEDS[0])]
CONFIG = parse_config(Settings(WHISPER))
SPECIAL = parse_special_tokens(Settings(WHISPER_GENERATION), CONFIG.vocabulary)
SHORT, LONG = warble(3000), warble(11111)


def tiny_model(seed=WHISPER_SEEDS[0], precision="f32"):
    return Whisper(CONFIG, SPECIAL, pretrained.whisper_tensors(seed), precision)


def test_the_spectrogram(sim_device):
    spectrogram, expected = Spectrogram(LONG, CONFIG.mel_bins, CONFIG.frames), np.array(TINY["spectrogram"])
    assert spectrogram.frames == expected.shape[1]
    padded = np.pad(expected, ((0, 0), (0, CONFIG.frames)))
    for first in 0, 14, 60:
        np.testing.assert_allclose(spectrogram.window(first), padded[:, first : first + CONFIG.frames], 0, 1e-4)


def test_a_tiny_model_on_every_device(shoal_device):
    if not THOROUGH and str(shoal_device).replace(":0", "") not in ("sim", "webgpu+portable"):
        pytest.skip("the other devices run with `make test-models`")
    precision, tolerance = ("f16", 5e-3) if "+portable" in str(shoal_device) else ("f32", 2e-5)
    model = tiny_model(precision=precision)
    model.listen(Spectrogram(SHORT, CONFIG.mel_bins, CONFIG.frames).window(0))
    assert [*model.generate(TINY["prompt"], 1)] == [*TINY["prompt"], TINY["short"][0]]
    np.testing.assert_allclose(model.logits(), TINY["logits"], 0, tolerance)


@pytest.mark.parametrize("seed", WHISPER_SEEDS if THOROUGH else WHISPER_SEEDS[:1])
def test_greedy_tokens(plain_device, seed):
    if not THOROUGH and plain_device.backend != "sim":
        pytest.skip("the other devices run with `make test-models`")
    model, reference = tiny_model(seed), REFERENCES[str(seed)]
    assert [*transcribe(model, SHORT, opening(SPECIAL, "de", "translate"))] == reference["short"]
    assert [*transcribe(model, LONG, opening(SPECIAL))] == reference["long"]


def test_the_real_model(plain_device, capsys):
    if plain_device.backend == "sim" or not (THOROUGH or plain_device.backend == "opencl"):
        pytest.skip("the real model runs on opencl, and on every driver with `make test-models`")
    pretrained.downloaded(locate, DEFAULT_MODEL)
    assert main([str(Path(__file__).with_name("speech.flac")), "--device", str(plain_device)]) == 0
    assert capsys.readouterr().out == f"{REFERENCES['real']['text'].strip()}\n" == f"{pretrained.SPEECH}\n"


@pytest.mark.parametrize(
    ("tokens", "kept", "position"),
    [
        ([], 0, 0),
        ([1, 2], 2, 0),
        ([10, 1, 2], 3, 0),
        ([10, 1, 13, 13, 2], 4, 3),
        ([10, 1, 13, 14, 2, 16], 6, 0),
        ([10, 1, 13, 14, 2, 16, 17], 7, 6),
        ([10, 1, 13, 14, 2, 16, 17, 3, 4], 7, 6),
    ],
)
def test_a_segment_that_is_cut_off_is_left_to_the_next_window(tokens, kept, position):
    segments = whole_segments(iter(tokens), 10)
    assert [next(segments) for _ in range(kept)] == tokens[:kept]
    with pytest.raises(StopIteration) as end:
        next(segments)
    assert end.value.value == position


def tone(rate, seconds=1):
    return np.sin(2 * np.pi * 440 * np.arange(int(rate * seconds)) / rate) / 4


def write_wav(path, channels, rate=16000):
    with wave.open(str(path), "wb") as file:
        file.setparams((len(channels), 2, rate, 0, "NONE", ""))
        file.writeframes((np.array(channels).T * 32768).round().astype("<i2").tobytes())
    return path


def frame_of(samples, rate):
    frame = av.AudioFrame.from_ndarray(samples[None].astype(np.float32), "flt", "mono")
    frame.sample_rate, frame.pts = rate, 0
    return frame


def encode(path, codec, samples, rate=48000):
    with av.open(path, "w", options={"rf64": "always"} if path.name.endswith(".rf64.wav") else {}) as container:
        stream = container.add_stream(codec, rate, layout="mono")
        container.mux(stream.encode(frame_of(samples, rate)) + stream.encode(None))
    return path


@pytest.mark.parametrize(("rate", "count"), [(16000, 1), (8000, 1), (44100, 2), (11025, 3), (96000, 6), (48000, 10)])
def test_any_rate_and_number_of_channels(tmp_path, rate, count):
    channels = [tone(rate) * 2 * (k + 1) / (count + 1) for k in range(count)]
    samples = read_audio(write_wav(tmp_path / "ü: a.wav", channels, rate), 16000)
    assert len(samples) == 16000
    np.testing.assert_allclose(samples[50:-50], tone(16000)[50:-50], 0, 1e-3)


CODECS = {"wav": "pcm_s24le", "aiff": "pcm_s16be", "flac": "flac", "mp3": "mp3", "m4a": "aac", "webm": "libopus"}
CODECS |= {"ogg": "libopus", "rf64.wav": "pcm_s16le"}


@pytest.mark.parametrize("suffix", CODECS)
def test_each_format_whole_and_truncated(tmp_path, suffix):
    path = encode(tmp_path / f"a.{suffix}", CODECS[suffix], tone(48000, 2))
    samples = read_audio(path, 16000)
    assert 32000 <= len(samples) < 33000
    np.testing.assert_allclose(samples[4000:28000], tone(16000, 2)[4000:28000], 0, 0.05)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(AudioError, match="is truncated"):
        read_audio(path, 16000)


def test_a_wav_file_from_a_pipe_has_no_sizes(tmp_path):
    path = write_wav(tmp_path / "a.wav", [tone(16000)])
    expected, data = np.array(read_audio(path, 16000)), bytearray(path.read_bytes())
    data[4:8] = data[40:44] = b"\xff" * 4
    path.write_bytes(data)
    np.testing.assert_array_equal(read_audio(path, 16000), expected)


def test_a_tag_that_is_not_utf8(tmp_path):
    path = write_wav(tmp_path / "a.wav", [tone(16000)])
    expected, data = np.array(read_audio(path, 16000)), bytearray(path.read_bytes())
    data[36:36] = b"LIST\x12\0\0\0INFOINAM\x06\0\0\0" + "Café\0\0".encode("latin-1")
    data[4:8] = (len(data) - 8).to_bytes(4, "little")
    path.write_bytes(data)
    np.testing.assert_array_equal(read_audio(path, 16000), expected)


def test_an_mp3_file_whose_length_is_overestimated(tmp_path):
    """Without a header, FFmpeg estimates the length from the first frames' bit rate."""
    parts = [(tone(48000, 20), 32000), (tone(48000, 2), 320000)]
    with (tmp_path / "a.mp3").open("wb") as file:
        for samples, bit_rate in parts:
            encoder = av.CodecContext.create("mp3", "w")
            encoder.sample_rate, encoder.layout, encoder.format, encoder.bit_rate = 48000, "mono", "fltp", bit_rate
            file.writelines(map(bytes, encoder.encode(frame_of(samples, 48000)) + encoder.encode(None)))
    assert len(read_audio(tmp_path / "a.mp3", 16000)) / 16000 == pytest.approx(22, abs=0.15)


def test_joined_mp3_files(tmp_path):
    parts = [encode(tmp_path / f"{rate}.mp3", "mp3", tone(rate), rate).read_bytes() for rate in (44100, 32000)]
    (tmp_path / "joined.mp3").write_bytes(b"".join(parts))
    assert len(read_audio(tmp_path / "joined.mp3", 16000)) / 16000 == pytest.approx(2, abs=0.15)


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: None, "can't be read: No such file"),
        (Path.mkdir, "can't be read"),
        (Path.touch, "is empty"),
        (lambda path: path.write_text("Some notes, and no sound."), "not audio of a known format"),
        (lambda path: write_wav(path, [[]]), "has no samples"),
        (lambda path: encode(path, "pcm_f32le", np.full(100, np.nan), 16000), "samples that aren't finite"),
    ],
)
def test_bad_audio(tmp_path, write, message):
    write(tmp_path / "a.wav")
    with pytest.raises(AudioError, match=message):
        read_audio(tmp_path / "a.wav", 16000)


def test_a_playlist_opens_no_other_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_wav(tmp_path / "other.wav", [tone(16000)])
    (tmp_path / "a.wav").write_text("ffconcat version 1.0\nfile other.wav\n")
    with pytest.raises(AudioError, match="not audio of a known format"):
        read_audio(Path("a.wav"), 16000)


@pytest.fixture
def command(tmp_path):
    audio = encode(tmp_path / "short.wav", "pcm_f32le", SHORT, 16000)
    return [str(audio), "--model", str(pretrained.write_whisper(tmp_path)), "--device", "sim"]


def test_the_command_goes_on_after_a_bad_file(command, capsys):
    assert main(["missing.wav", *command, "--language", "DE", "--task", "translate"]) == 1
    printed = capsys.readouterr()
    assert printed.out == " ".join(f"w{token}" for token in TINY["short"] if token < SPECIAL.end) + "\n"
    assert "error: missing.wav can't be read" in printed.err and "[0.2 s of audio in " in printed.err


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("model.safetensors", None, "has no model.safetensors"),
        ("generation_config.json", None, "has no generation_config.json"),
        ("model.safetensors", -100, "model.safetensors is truncated or damaged"),
        ("tokenizer.json", -100, "tokenizer.json is truncated or damaged"),
        ("config.json", {"model_type": "wav2vec2"}, "model_type is 'wav2vec2', and only 'whisper'"),
        ("config.json", {"decoder_attention_heads": 3}, "a multiple of decoder_attention_heads"),
        ("config.json", {"num_mel_bins": 128}, "but config.json says (16, 128, 3)"),
        ("generation_config.json", {"eos_token_id": 50}, "eos_token_id is 50, but the model has only 50 tokens"),
        ("generation_config.json", {"lang_to_id": {"<|en|>": 32}}, "the language 'de' isn't one of en"),
        ("generation_config.json", {"is_multilingual": False}, "this model only transcribes English"),
    ],
)
def test_bad_models(command, tmp_path, capsys, name, change, message):
    path = tmp_path / name
    if change is None:
        path.unlink()
    elif isinstance(change, int):
        path.write_bytes(path.read_bytes()[:change])
    else:
        write_json(path, json.loads(path.read_bytes()) | change)
    assert main([*command, "--language", "de"]) == 1
    assert message in capsys.readouterr().err
