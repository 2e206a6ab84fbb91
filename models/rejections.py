"""Reasons to reject a field. Results store the codes, so a code is never renamed."""

from typing import Literal, NamedTuple

RejectionCode = Literal[
    "cutout",
    "too_small",
    "too_dark",
    "blank",
    "no_color",
    "no_smear",
    "thick_film",
    "low_resolution",
    "too_few_cells",
    "out_of_focus",
]

_CLASSIFY_HINT = "use `smearscope classify` or POST /classify"
_THIN_FILM_HINT = "photograph the thin film, or for a tissue smear or a culture, give its specimen type and scale"


class Rejection(NamedTuple):
    cause: str
    remedy: str

    @property
    def message(self) -> str:
        return f"{self.cause}; {self.remedy}"


REJECTIONS: dict[RejectionCode, Rejection] = {
    "cutout": Rejection("the image looks like one cut-out cell, not a field", _CLASSIFY_HINT),
    "too_small": Rejection("the lit part of the image is under 64 pixels across", "send a whole field"),
    "too_dark": Rejection("the image is too dark", "turn the lamp up, or expose for longer"),
    "blank": Rejection("the image is blank", "photograph a stained part of the smear"),
    "no_color": Rejection("the image has no colour, and parasites are told by their stain", "send a colour photo"),
    "no_smear": Rejection("no thin blood film or tissue was recognised", _THIN_FILM_HINT),
    "thick_film": Rejection("it looks like a thick film, which cannot be read", _THIN_FILM_HINT),
    "low_resolution": Rejection(
        "the red cells are under about 20 pixels across", "use a higher magnification or a larger photo"
    ),
    "too_few_cells": Rejection(
        "the image spans only a cell or two", f"check its scale, or for one cut-out cell {_CLASSIFY_HINT}"
    ),
    "out_of_focus": Rejection("the image is too blurred to show small parasites", "focus and photograph it again"),
}
