"""The outcome of a capability check, with the reason for a failure."""

from collections.abc import Callable
from dataclasses import dataclass

# What a model or a kernel raises when it is called in a way that it does not support.
UNSUPPORTED_CALL_ERRORS = (
    AttributeError,
    IndexError,
    KeyError,
    RuntimeError,
    TypeError,
    ValueError,
)
MAX_MESSAGE_LENGTH = 200


@dataclass(frozen=True)
class CheckResult:
    """`failure_reason` is None if the check passed. It is published, so it holds no file path."""

    failure_reason: str | None = None

    @property
    def has_passed(self) -> bool:
        return self.failure_reason is None

    @classmethod
    def from_error(cls, error: Exception) -> CheckResult:
        """Return a failure that names `error`, and quotes its last line unless that has a path."""
        reason = f"the check raised {type(error).__name__}"
        message = str(error).strip().rpartition("\n")[2]
        if message and "/" not in message and "\\" not in message:
            reason += f": {message[:MAX_MESSAGE_LENGTH]}"
        return cls(reason)


PASSED = CheckResult()


def run_check(check: Callable[[], CheckResult]) -> CheckResult:
    """Return the result of `check`, or a failure if it raises one of `UNSUPPORTED_CALL_ERRORS`."""
    try:
        return check()
    except UNSUPPORTED_CALL_ERRORS as error:
        return CheckResult.from_error(error)
