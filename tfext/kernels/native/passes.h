// Resizes bytes as Pillow and torchvision do: one axis at a time, with rounding in between.
#pragma once

#include "render.h"

// Replaces `*part` by the image that the plan's taps make of it. False if memory is short.
bool resize_in_passes(Call *, const RenderPlan *, Pixels *part);
