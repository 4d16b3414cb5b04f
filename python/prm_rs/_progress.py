"""A job's progress as tqdm's bars, and its messages in the logger `prm_rs`."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

LOG = logging.getLogger("prm_rs")


@contextmanager
def watcher(shows_bars: bool) -> Iterator[Callable[[str, str, int, int], None]]:
    bars: list[Any] = []

    def watch(event: str, text: str, done: int, total: int) -> None:
        if event == "logged":
            level, _, message = text.strip().partition(" ")
            LOG.log(logging.INFO if level == "INFO" else logging.WARNING, message)
        elif event == "started" and shows_bars:
            from tqdm.auto import tqdm

            bars.append(
                tqdm(desc=text, initial=done, total=total, leave=False, delay=1)
            )
        elif event == "advanced" and bars:
            bars[-1].set_postfix_str(text, refresh=False)
            bars[-1].update(done)
        elif event == "finished" and bars:
            bars.pop().close()

    try:
        yield watch
    finally:
        for bar in reversed(bars):
            bar.close()
