"""Reading a log in a bucket."""

from observerbench.storage.log import Log
from observerbench.storage.remote.segments import RemoteFolder


class RemoteLog(Log):
    """It fetches its manifests, and no other file until that is read."""

    def __init__(self, name: str, folder: RemoteFolder) -> None:
        super().__init__(name, [])
        self._take(folder)

    def reload(self) -> None:
        self.memo.clear()
        self._take(self._folder.again())

    def _refresh(self) -> bool:
        folder = self._folder.again()
        changed = bool(folder.segments) and folder.objects != self._folder.objects
        if changed:
            self._take(folder)
        return changed

    def _take(self, folder: RemoteFolder) -> None:
        if folder.fault():  # a listing takes time, and may have a later part without the one written just before
            folder = folder.again()
        if fault := folder.fault():
            raise fault
        self._set_files([file for segment in folder.segments for file in segment.files])
        self.recording = folder.unfinished
        self._folder = folder
