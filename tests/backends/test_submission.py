"""When a stream submits: small launches in batches, and large ones at once, or in batches that grow."""

from types import SimpleNamespace

import pytest

from shoal.backends.support import submission

LARGE = [SimpleNamespace(size=128 << 20)]


class CountingStream(submission.BatchingStream):
    def __init__(self, grows_batches):
        super().__init__(grows_batches)
        self.queued, self.batches = 0, []

    def launch(self, threads, buffers):
        self.queued += 1
        self.dispatched(threads, buffers)

    def synchronize(self):
        self.submit()

    def _submit_queued(self):
        self.batches.append(self.queued)
        self.queued = 0


@pytest.fixture(autouse=True)
def stopped_clock(monkeypatch):
    monkeypatch.setattr(submission, "perf_counter", lambda: 0.0)


@pytest.mark.parametrize(("threads", "batches"), [(64, [128, 128]), (1 << 24, [1] * 300)])
def test_batches_that_do_not_grow(threads, batches):
    stream = CountingStream(grows_batches=False)
    for _ in range(300):
        stream.launch(threads, LARGE)
    assert stream.batches == batches


def test_growing_batches_hold_back_a_bounded_share_until_the_host_waits():
    stream = CountingStream(grows_batches=True)
    for _ in range(2):
        stream.batches.clear()
        for _ in range(100):
            stream.launch(1 << 24, LARGE)
            assert 4 * stream.queued <= sum(stream.batches)
        assert stream.batches[:5] == [1] * 5 and max(stream.batches) == stream.batches[-1] == 8
        stream.synchronize()
