"""Where the parts of a recording lie in its folder: a row for each dataset, and one for folders in general."""

from __future__ import annotations

import glob
from dataclasses import dataclass
from pathlib import Path

from evfi_ros.items import MILLISECOND, SECOND
from evfi_ros.recordings.pictures import SUFFIXES

_MICROSECOND = 1000
_EVENT_FILES = "events|*.raw|*.dat|*.aedat|*.aedat[234]|*.h5|*.hdf5|*events*.np[yz]|*events*.txt|*events*.csv"
_STAMP_FILES = "|".join(f"{place}*time*.{kind}" for place in ("{pictures}/", "") for kind in ("txt", "csv"))


@dataclass(frozen=True)
class Layout:
    """Places are glob patterns from a sequence's folder, with `|` between alternatives.

    They may use `{sequence}` and `{split}`, the names of that folder and of its parent, and `{pictures}`.

    Attributes:
        pictures: A folder.
        events: A file, or a folder of npz or npy files.
        stamps: A file of frame times, which may also name the pictures.
        units: The usual nanoseconds in the unit of the stamps, and of the events.
        rate: Frames a second, if there are no stamps and the events' times mean nothing outside their file.
        first_event_file: The number of the file that starts at the first frame, if there is one for each interval.
        subpixels: The usual steps of a coordinate in one pixel.
        aligned: The events are on the frames' pixels.
        exposures: A file of exposures, its column, and their unit. Without a column, it has starts and ends.
        cameras: The event camera and the frame camera in `calibration`.
    """

    name: str
    pictures: str
    events: str
    stamps: str = ""
    units: tuple[int | None, int | None] = (_MICROSECOND, _MICROSECOND)
    rate: int = 0
    first_event_file: int | None = None
    subpixels: int = 1
    aligned: bool = False
    exposures: tuple[str, int | None, int] | None = None
    calibration: str = ""
    cameras: tuple[str, str] | None = None

    def find(self, sequence: Path, patterns: str) -> list[Path]:
        """Return what the first alternative that finds anything finds."""
        real = sequence.resolve()
        names = {"sequence": glob.escape(real.name), "split": glob.escape(real.parent.name), "pictures": "."}
        if "{pictures}" in patterns and (pictures := self.picture_folder(sequence)):
            names["pictures"] = glob.escape(str(pictures.relative_to(sequence)))
        for pattern in filter(None, patterns.split("|")):
            if found := glob.glob(pattern.format(**names), root_dir=sequence):  # noqa: PTH207  Path's finds hidden files.
                return sorted(sequence / name for name in found)
        return []

    def picture_folder(self, sequence: Path) -> Path | None:
        folders = (folder for pattern in self.pictures.split("|") for folder in self.find(sequence, pattern))
        return next((f for f in folders if any(path.suffix.lower() in SUFFIXES for path in f.glob("[!.]*"))), None)

    def fits(self, sequence: Path, *, needs_events: bool = True) -> bool:
        if self is OURS:
            return bool(self.find(sequence, self.stamps))
        if needs_events and not self.find(sequence, self.events):
            return False
        has_stamps = self.rate or self is ANY_FOLDER or self.find(sequence, self.stamps)
        return bool(has_stamps and (self is NAMED_PICTURES or self.picture_folder(sequence)))


OURS = Layout("evfi_ros folder", ".", "events", "timestamps_ns.txt", (1, 1), first_event_file=0, aligned=True)
NAMED_PICTURES = Layout("Event Camera Dataset or UZH-FPV", "", "events.txt", "images.txt", (SECOND, SECOND))
ANY_FOLDER = Layout("folder", "images|imgs|img|frames|.", _EVENT_FILES, f"{_STAMP_FILES}|images.txt", (None, None))
LAYOUTS = (
    OURS,
    Layout(
        "DSEC",
        "images/left/rectified|*images_rectified_left|../../*_images/{sequence}/images/left/rectified",
        "events/left/events.h5|*events_left/events.h5|../../*_events/{sequence}/events/left/events.h5",
        "{pictures}/../../timestamps.txt|*image_timestamps.txt|*image_exposure_timestamps_left.txt",
        exposures=("{pictures}/../exposure_timestamps.txt|*image_exposure_timestamps_left.txt", None, _MICROSECOND),
        calibration="*calibration/cam_to_cam.yaml|cam_to_cam.yaml|../../*_calibration/{sequence}/*/cam_to_cam.yaml",
        cameras=("cam0", "camRect1"),
    ),
    Layout(
        "TUM-VIE",
        "left_images|*vi_gt_data/left_images",
        "*events_left.h5",
        "{pictures}/image_timestamps_left.txt",
        exposures=("{pictures}/image_exposures_left.txt", 0, _MICROSECOND),
        calibration="camera-calibration*.json|../camera-calibration*.json",
        cameras=("cam2", "cam0"),
    ),
    Layout(
        "EDS",
        "images",
        "events.h5",
        "images_timestamps.txt|times.txt",
        exposures=("times.txt", 2, MILLISECOND),
        calibration="camchain*.yaml|../*calib*/camchain*.yaml",
        cameras=("cam1", "cam0_flipped"),
    ),
    NAMED_PICTURES,
    Layout("vid2e", "imgs", "events|../../events/{sequence}", "timestamps.txt", (SECOND, 1)),
    Layout("BS-ERGB's layout", "images", "events/", "images/timestamp.txt", first_event_file=0, subpixels=32),
    Layout(
        "HS-ERGB", "images_corrected", "events_aligned", "{pictures}/timestamp.txt", first_event_file=1, aligned=True
    ),
    Layout("ERF-X170FPS", "processed_images", "processed_events", rate=170, first_event_file=0, subpixels=128),
    Layout("GoPro with events", "gt", "../../{split}_event/{sequence}", rate=240, first_event_file=0, aligned=True),
    ANY_FOLDER,
)
