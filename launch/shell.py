"""Every program that the launcher starts goes through here, so that a dry run can print it instead."""

import dataclasses
import os
import shlex
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parent.parent
# Otherwise `gcloud compute ... list` answers an API error with a warning, an empty list and status 0.
_STRICT = {"CLOUDSDK_COMPUTE_ALLOW_PARTIAL_ERROR": "false"}


class LaunchError(Exception):
    """Bad input, or a failure that trying again will not mend. Its message is for the user."""


def say(message: str) -> None:
    print(f"launch: {message}", file=sys.stderr, flush=True)


@dataclasses.dataclass(frozen=True)
class Shell:
    """Runs commands, or in a dry run prints them."""

    dry_run: bool = False
    yes: bool = False

    def attempt(
        self, words: Sequence[str], stdin: Path | None = None, timeout: float | None = None
    ) -> subprocess.CompletedProcess[bytes]:
        if self.dry_run:
            # One write, since threads share the stream.
            sys.stdout.write(shlex.join(words) + (f" < {shlex.quote(stdin.name)}\n" if stdin else "\n"))
            return subprocess.CompletedProcess(words, 0, b"", b"")
        env = os.environ | _STRICT
        with (stdin or Path(os.devnull)).open("rb") as source:
            try:
                return subprocess.run(
                    words, stdin=source, capture_output=True, timeout=timeout, cwd=CHECKOUT, env=env
                )
            except FileNotFoundError:
                raise LaunchError(f"{words[0]} is not installed here, or is not on PATH.") from None
            except subprocess.TimeoutExpired:
                return subprocess.CompletedProcess(words, 124, b"", b"no answer in time")

    def output(self, words: Sequence[str], timeout: float | None = None) -> str:
        """What a program prints, provided that it succeeds. In a dry run, nothing."""
        result = self.attempt(words, timeout=timeout)
        if result.returncode:
            raise LaunchError(
                f"{shlex.join(words)} failed:\n{result.stderr.decode(errors='replace').strip()}"
            )
        return os.fsdecode(result.stdout)

    def progress(self, message: str) -> None:
        """Silent in a dry run, where it would be untrue."""
        if not self.dry_run:
            say(message)

    def confirm(self, question: str) -> None:
        if self.dry_run or self.yes:
            return
        print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise LaunchError("Nothing was deleted. --yes answers for you.")
