"""Label files as the tools of labs and field teams write them."""

import io
import json
import zipfile

import numpy as np
from PIL import Image
from roifile import ROI_TYPE, ImagejRoi

from tests.datasets.layouts import BOX, SIZE


def labelme(*shapes, stem="a"):
    """Each shape is a label, a type and points, and may end in more keys."""
    records = [{"label": a, "points": c, "group_id": None, "shape_type": b, **dict(*d)} for a, b, c, *d in shapes]
    return {"version": "5.5.0", "shapes": records, "imagePath": f"{stem}.png", "imageHeight": 100, "imageWidth": 200}


def via(images):
    """`images` gives each name's pairs of a shape and its attributes."""
    regions = {x: [{"shape_attributes": a, "region_attributes": b} for a, b in own] for x, own in images.items()}
    return {
        f"{x}123": {"filename": x, "size": 123, "regions": own, "file_attributes": {}} for x, own in regions.items()
    }


def qupath(box=BOX, name="Tumor", kind="annotation", geometry=None, **more):
    x1, y1, x2, y2 = box
    ring = {"type": "Polygon", "coordinates": [[[x1, y1], [x2, y1], [x2, y2], [x1, y2], [x1, y1]]]}
    named = {"classification": {"name": name, "color": [200, 0, 0]}} if name else {}
    return {"type": "Feature", "geometry": geometry or ring, "properties": {"objectType": kind, **named, **more}}


def cell_counter(*markers, image="a.png"):
    """Each marker is a name or None, x, y and a slice."""
    marker = "<Marker><MarkerX>{}</MarkerX><MarkerY>{}</MarkerY><MarkerZ>{}</MarkerZ></Marker>"
    types = "".join(
        f"<Marker_Type><Type>{number}</Type>{f'<Name>{name}</Name>' * bool(name)}{marker.format(*own)}</Marker_Type>\n"
        for number, (name, *own) in enumerate(markers, 1)
    )
    properties = f"<Image_Properties><Image_Filename>{image}</Image_Filename></Image_Properties>"
    return f"<CellCounter_Marker_File>{properties}<Marker_Data>{types}</Marker_Data></CellCounter_Marker_File>"


def roi(kind="OVAL", box=BOX, **more):
    left, top, right, bottom = box
    return ImagejRoi(roitype=ROI_TYPE[kind], left=left, top=top, right=right, bottom=bottom, **more)


def roi_set(rois):
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        for name, own in rois.items():
            archive.writestr(f"{name}.roi", own.tobytes())
    return stream.getvalue()


def mask(*objects, dtype=np.uint16):
    """Each object is a value and a box."""
    values = np.zeros(SIZE[::-1], dtype)
    for value, (x1, y1, x2, y2) in objects:
        values[y1:y2, x1:x2] = value
    return values


def encoded(values, format="PNG", **options):
    (Image.fromarray(values) if isinstance(values, np.ndarray) else values).save(out := io.BytesIO(), format, **options)
    return out.getvalue()


RECT = {"name": "rect", "x": 20, "y": 10, "width": 40, "height": 30}
VIA_CSV = (
    "filename,file_size,file_attributes,region_count,region_id,region_shape_attributes,region_attributes\n"
    'a.png,123,"{}",1,0,"' + json.dumps(RECT).replace('"', '""') + '","{""species"":""seed""}"\n'
)
VIA_3 = {
    "project": {"vid_list": ["1"]},
    "attribute": {"1": {"aname": "species", "options": {"0": "seed"}}},
    "file": {"7": {"fname": "a.png"}},
    "view": {"1": {"fid_list": ["7"]}},
    "metadata": {"x": {"vid": "1", "z": [], "xy": [2, 20, 10, 40, 30], "av": {"1": "0"}}},
}
LABELME_XML = (
    "<annotation><imagesize><nrows>100</nrows><ncols>200</ncols></imagesize><object><name>seed</name><polygon>"
    "<pt><x>20</x><y>10</y></pt><pt><x>60</x><y>10</y></pt><pt><x>30</x><y>40</y></pt></polygon></object></annotation>"
)
NAPARI_SHAPES = "index,shape-type,vertex-index,axis-0,axis-1\n" + "".join(
    f"0,ellipse,{at},{y - 0.5},{x - 0.5}\n" for at, (x, y) in enumerate([(20, 10), (20, 40), (60, 40), (60, 10)])
)
# Each holds BOX on a.png.
BOXES = {
    "labelme": ("a.json", json.dumps(labelme(("seed", "rectangle", [[60, 10], [20, 40]])))),
    "labelme-xml": ("a.xml", LABELME_XML),
    "via": ("x.json", json.dumps(via({"a.png": [(RECT, {"species": "seed"})]}))),
    "via-csv": ("x.csv", VIA_CSV),
    "via-3": ("x.json", json.dumps(VIA_3)),
    "qupath": ("a.geojson", json.dumps([qupath(name="seed")])),
    "imagej-results": ("Results.csv", " ,Label,Area,BX,BY,Width,Height\n1,a.png:0025-0040,900,20,10,40,30\n"),
    "napari-shapes": ("a_shapes.csv", NAPARI_SHAPES),
}
# Each holds the centre of the pixel 50, 30 of a.png.
POINTS = {
    "cell-counter": ("CellCounter_a.xml", cell_counter(("seed", 50, 30, 1))),
    "napari": ("a_points.csv", "index,axis-0,axis-1,label\n0.0,30.0,50.0,seed\n"),
    "dotdotgoose": ("x.pnt", json.dumps({"points": {"a.png": {"seed": [{"x": 50.5, "y": 30.5}]}}})),
    "dotdotgoose-csv": ("x.csv", "survey id,image,class,x,y\nS1,a.png,seed,50.5,30.5"),
}
