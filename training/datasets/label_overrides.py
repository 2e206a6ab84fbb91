"""Changes to published labels, for training only.

abbas's are model-labelled, by annotation id.
That source gives no stages, and about a quarter of its boxes hold debris, water artefacts or a sliver at the edge.
"""

from dataclasses import replace

from training.datasets.labels import Annotation

_ABBAS = {
    "doubtful": (
        12, 58, 59, 61, 62, 63, 64, 65, 73, 74, 76, 77, 79, 87, 88, 89, 90, 91, 93, 96, 104, 107, 109, 110, 111, 116,
        117, 118, 122, 124, 125, 126, 199, 200, 204, 217, 218, 223, 231, 233, 237, 249, 256, 284, 288, 300, 307, 308,
        309, 310, 313, 314, 315, 323,
    ),
    "ring": (
        2, 3, 4, 8, 9, 14, 16, 18, 19, 24, 84, 103, 123, 215, 221, 238, 239, 240, 241, 243, 244, 245, 247, 252, 289,
        294, 295, 301, 303, 304, 316, 317, 318, 326,
    ),
    "trophozoite": (
        10, 11, 21, 22, 56, 57, 60, 66, 67, 68, 69, 70, 72, 78, 81, 85, 94, 95, 99, 102, 113, 119, 121, 127, 128, 189,
        190, 191, 194, 195, 196, 202, 203, 206, 207, 208, 212, 213, 222, 227, 229, 232, 234, 235, 242, 246, 248, 250,
        251, 253, 285, 286, 287, 290, 292, 296, 298, 302, 324,
    ),
    "schizont": (
        1, 6, 7, 15, 17, 20, 23, 82, 83, 86, 97, 105, 114, 187, 188, 192, 193, 198, 201, 205, 209, 210, 211, 214, 219,
        220, 224, 226, 228, 230, 236, 255, 283, 297, 305, 311, 312, 319, 322,
    ),
}  # fmt: skip
_OVERRIDES = {
    ("abbas", annotation_id): override
    for override, annotation_ids in _ABBAS.items()
    for annotation_id in annotation_ids
}


def apply_label_override(source: str, annotation_id: int, annotation: Annotation) -> Annotation:
    if source == "iml" and annotation.attributes.get("stage") == "gametocyte":
        # Half of iml's labels say gametocyte, and many of those cells are mature asexual forms.
        return replace(annotation, attributes={"species": annotation.attributes["species"]})
    override = _OVERRIDES.get((source, annotation_id))
    if override == "doubtful":
        return replace(annotation, ignore=True)
    return replace(annotation, attributes={"stage": override, **annotation.attributes}) if override else annotation
