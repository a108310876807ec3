// Resizes bytes as Pillow and torchvision do: an axis at a time, with rounding in between.
#pragma once

#include "render.h"

// The picture that the plan's taps make of `*part`, in its place. False if memory is short.
bool resize_in_passes(Call *, const Plan *, Pixels *part);
