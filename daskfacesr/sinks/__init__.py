"""Exports: a finished store as files in a folder. Each kind of export is a `Sink`."""

from daskfacesr.sinks.export_folder import ExportFolder
from daskfacesr.sinks.folder import FolderSink
from daskfacesr.sinks.photos import PhotoSink
from daskfacesr.sinks.shards import ShardSink
from daskfacesr.sinks.sink import Sink, check_options
from daskfacesr.sinks.write import Export, write_export

__all__ = [
    "SINKS",
    "Export",
    "ExportFolder",
    "FolderSink",
    "PhotoSink",
    "check_options",
    "write_export",
]

SINKS: dict[str, type[Sink]] = {"folder": FolderSink, "photos": PhotoSink, "shards": ShardSink}
