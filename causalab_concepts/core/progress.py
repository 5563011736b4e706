"""Progress bars."""

from tqdm.auto import tqdm


def create_progress_bar(description: str, total: int, unit: str, show: bool = True) -> tqdm:
    """Return a progress bar on standard error that appears after a delay of one second."""
    return tqdm(desc=description, total=total, unit=unit, disable=not show, delay=1, leave=False)
