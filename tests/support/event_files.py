"""Reading what a trainer wrote for TensorBoard, with TensorBoard's own reader."""

from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader


def scalars_in(folder):
    """Return the name, step and value of every scalar under a folder, sorted."""
    events = (event for path in folder.rglob("*tfevents*") for event in LegacyEventFileLoader(str(path)).Load())
    return sorted(
        (value.tag, event.step, value.simple_value)
        for event in events
        for value in event.summary.value
        if value.HasField("simple_value")
    )
