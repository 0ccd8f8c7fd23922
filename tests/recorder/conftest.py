import signal

import pytest


@pytest.fixture
def watchdog():
    """Turn a hang into a failure."""

    def fail(number, frame):
        signal.alarm(5)  # clean-up may hang too
        pytest.fail("The recorder did not return.")

    before = signal.signal(signal.SIGALRM, fail)
    signal.alarm(90)
    yield
    signal.alarm(0)
    signal.signal(signal.SIGALRM, before)
