"""Photos with a real face wherever a test wants one."""

import numpy as np
from PIL import Image
from skimage import data

from benchmarks.groups import Portrait

HEAD = Portrait(Image.fromarray(data.astronaut()[10:230, 123:323]), np.array([55, 53, 90, 113]))
HEAD_LANDMARKS = np.array([[80, 91], [124, 94], [101, 117], [81, 130], [121, 132]])


def scene(size, *boxes):
    """The astronaut's head at each (x, y, width) on grey, and the full boxes."""
    photo, placed = Image.new("RGB", size[::-1], "grey"), []
    for x, y, width in boxes:
        zoom = width / HEAD.box[2]
        head = HEAD.image.resize([round(side * zoom) for side in HEAD.image.size])
        photo.paste(head, (round(x - zoom * HEAD.box[0]), round(y - zoom * HEAD.box[1])))
        placed.append([x, y, width, zoom * HEAD.box[3]])
    return np.asarray(photo), np.array(placed)


def write_boxes(file, boxes):
    """From each photo's name to its (x, y, width, height) rows."""
    rows = [",".join(map(str, [name, *box])) for name, found in boxes.items() for box in found]
    file.write_text("\n".join(["name,x,y,width,height", *rows]) + "\n")
    return file


def files_in(folder):
    """What a user sees of an export."""
    return {
        str(file.relative_to(folder)): file.read_bytes()
        for file in folder.rglob("*")
        if file.is_file() and not file.name.startswith(".")
    }
