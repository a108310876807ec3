"""What kind of thing a field is, and so how it follows a geometric op.

tfext.pipeline("random_crop(64)", roles={"depth": tfext.roles.Mask(fill=-1)})
"""

from tfext.engine.objects import Boxes, Keypoints
from tfext.engine.roles import Flow, Image, ImageList, Mask, Masks, Role

__all__ = ["Boxes", "Flow", "Image", "ImageList", "Keypoints", "Mask", "Masks", "Role"]
