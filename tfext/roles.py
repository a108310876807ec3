"""What kind of thing a field is, and so how it follows a geometric op.

tfext.pipeline("random_crop(64)", roles={"depth": tfext.roles.Mask(fill=-1)})
"""

from tfext.engine.roles import Image, Mask, Role

__all__ = ["Image", "Mask", "Role"]
